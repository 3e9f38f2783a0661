package volume_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/volume"
)

func TestErrorsSayHowFarAStepGot(t *testing.T) {
	cause := errors.New("cause")
	for name, c := range map[string]struct {
		err                 error
		happened, retryable bool
	}{
		"nil":        {volume.Refuse(volume.Postpone(nil)), false, false},
		"plain":      {cause, true, true},
		"refused":    {fmt.Errorf("wrapped: %w", volume.Refuse(cause)), false, false},
		"postponed":  {volume.Postpone(cause), false, true},
		"outer wins": {&volume.Error{Err: volume.Refuse(cause)}, true, true},
	} {
		assert.Equal(t, c.happened, volume.MayHaveHappened(c.err), name)
		assert.Equal(t, c.retryable, volume.Retryable(c.err), name)
		assert.Equal(t, c.err != nil, errors.Is(c.err, cause), name)
	}
}

func TestValidateRefusesWithoutQuotingValues(t *testing.T) {
	long := strings.Repeat("hush", volume.MaxMapSize)
	for want, spec := range map[string]*volume.Spec{
		"nil":           nil,
		"no driver":     {},
		"access mode":   {Driver: "d", AccessMode: 9},
		"negative":      {Driver: "d", Capacity: -1},
		"handle is":     {Driver: "d", Handle: long},
		"UTF-8":         {Driver: "d", Handle: "hush\xff"},
		"NUL":           {Driver: "d", MountOptions: []string{"hush\x00"}},
		"attributes":    {Driver: "d", Attributes: map[string]string{"k": long}},
		"mount options": {Driver: "d", MountOptions: make([]string, volume.MaxMapSize+1)},
		"secret's name": {Driver: "d", Secrets: volume.SecretRefs{Stage: volume.SecretRef{Name: long}}},
	} {
		err := spec.Validate()
		require.ErrorIs(t, err, volume.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hush")
		assert.False(t, volume.MayHaveHappened(err))
	}
	assert.NoError(t, (&volume.Spec{Driver: "d", Handle: strings.Repeat("é", volume.MaxHandleSize/2)}).Validate())
}

func TestSecretsDoNotPrint(t *testing.T) {
	req := volume.SetUpRequest{Secret: volume.Secret{"password": "hunter2"}}
	encoded, err := json.Marshal(req)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", req, req, req, encoded), "hunter2")
}

func ExampleRefuse() {
	err := volume.Refuse(fmt.Errorf("volume %q: %w", "vol-1", volume.ErrNotFound))
	fmt.Println(errors.Is(err, volume.ErrNotFound), volume.MayHaveHappened(err), volume.Retryable(err))
	// Output: true false false
}
