package manager_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// resolver gives one answer for every name.
type resolver struct {
	*csi.Plugin
	id  string
	err error
}

func (p *resolver) ResolveName(context.Context, volume.ResolveNameRequest) (string, error) {
	return p.id, p.err
}

// lostCreate has the volume "data", which the driver made and whose reply never came.
func lostCreate(t *testing.T) (*rig, *resolver) {
	r := provisioningRig(t, nil)
	p := &resolver{Plugin: r.cfg.Plugins[0].(*csi.Plugin)}
	r.cfg.Plugins[0] = p
	r.reopen()
	r.driver.FailAfter("CreateVolume", status.Error(codes.Internal, "lost"))
	_, err := r.Create(t.Context(), manager.CreateRequest{Name: "data", Size: mib})
	require.True(t, volume.MayHaveHappened(err))
	p.id = r.driver.Volumes()[0].Handle
	return r, p
}

func TestADeleteRepeatsTheCreateOnlyIfThePluginCannotResolveItsName(t *testing.T) {
	for answer, want := range map[error]string{
		nil:                   "DeleteVolume",
		volume.ErrNotFound:    "",
		errors.ErrUnsupported: "CreateVolume DeleteVolume",
	} {
		r, p := lostCreate(t)
		p.err = answer
		r.calls()
		require.NoError(t, r.Delete(t.Context(), "data"))
		assert.Equal(t, want, r.calls())
		r.clean()
	}
}

func TestANameThatCannotBeResolvedYetStaysOnRecord(t *testing.T) {
	r, p := lostCreate(t)
	p.err = volume.Postpone(volume.ErrUnavailable)
	require.ErrorIs(t, r.Delete(t.Context(), "data"), volume.ErrUnavailable)
	p.err = nil
	r.reconcile()
	assert.Empty(t, r.driver.Volumes())
	r.clean()
}

func TestDeletingALostCreateSparesItsVolumeOnceThatIsAdopted(t *testing.T) {
	r, p := lostCreate(t)
	_, err := r.Adopt(t.Context(), manager.AdoptRequest{Name: "saved", Handle: p.id, Size: mib})
	require.NoError(t, err)
	require.NoError(t, r.Delete(t.Context(), "data"))
	assert.Len(t, r.driver.Volumes(), 1)
	assert.Equal(t, []string{"saved"}, r.names(manager.ListRequest{}))
}
