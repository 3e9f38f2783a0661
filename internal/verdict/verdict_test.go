package verdict_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

func TestEachErrorHasItsVerdicts(t *testing.T) {
	plain, refused := errors.New("lost"), verdict.Invalidf("no %s", "size")
	for i, c := range []struct {
		err                 error
		happened, retryable bool
	}{
		{refused, false, false},
		{verdict.Postponef(volume.ErrConflict, "busy"), false, true},
		{verdict.Wrap("create", "data", refused), false, false},
		{verdict.Wrap("create", "data", plain), true, true},
		{verdict.NoEffect(plain), false, true},
		{verdict.HadEffect(refused), true, false},
	} {
		assert.Equal(t, c.happened, volume.MayHaveHappened(c.err), i)
		assert.Equal(t, c.retryable, volume.Retryable(c.err), i)
	}
	assert.EqualError(t, verdict.Wrap("create", "data", refused), `create "data": invalid request: no size`)
	assert.True(t, verdict.IsAny(refused, volume.ErrConflict, volume.ErrInvalid))
	assert.NoError(t, errors.Join(verdict.Wrap("", "", nil), verdict.NoEffect(nil), verdict.HadEffect(nil)))
}
