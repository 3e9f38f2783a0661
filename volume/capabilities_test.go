package volume_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
)

type answers = map[capability.Feature]capability.Answer

// named has the methods of every plugin. Embedded beside optional interfaces, which are
// nil and so panic if called, it makes a plugin that implements just those.
type named struct{}

func (named) Init(volume.VolumeHost) error                           { return nil }
func (named) GetPluginName() string                                  { return "test" }
func (named) CanSupport(*volume.Spec) bool                           { return false }
func (named) SetUp(context.Context, volume.SetUpRequest) error       { return nil }
func (named) TearDown(context.Context, volume.TearDownRequest) error { return nil }

type (
	grower       struct{ volume.Expandable }
	creator      struct{ volume.Provisioner }
	snapshotter  struct{ volume.Snapshotter }
	otherOptions struct {
		volume.Attachable
		volume.DeviceMountable
		volume.Modifiable
		volume.GroupSnapshotter
		volume.VolumeLister
		volume.SnapshotLister
		volume.CapacityReporter
	}
)

type reporting struct {
	named
	creator
	snapshotter
	report *capability.Provisioner
	err    error
}

func (r *reporting) Capabilities(context.Context) (*capability.Provisioner, error) {
	return r.report, r.err
}

func capabilities(t *testing.T, p volume.VolumePlugin) *capability.Provisioner {
	table, err := volume.Capabilities(t.Context(), p)
	require.NoError(t, err)
	return table
}

func TestInterfacesDecideWhatIsNotReported(t *testing.T) {
	type list = []capability.Feature
	for _, c := range []struct {
		plugin       volume.VolumePlugin
		yes, unknown list
	}{
		{named{}, nil, nil},
		{struct {
			named
			grower
			snapshotter
		}{}, list{"expand", "snapshot"}, list{"expand-online"}},
		{struct {
			named
			creator
			otherOptions
		}{}, list{"create", "attach", "stage", "modify", "group-snapshot", "list", "snapshot-list", "capacity"}, nil},
		{&reporting{}, list{"create", "snapshot", "restore"}, nil},
	} {
		got := map[capability.Verdict]list{}
		table := capabilities(t, c.plugin)
		for _, f := range capability.Features() {
			require.NotEmpty(t, table.Features[f].Reason, f)
			got[table.Features[f].Verdict] = append(got[table.Features[f].Verdict], f)
		}
		assert.Equal(t, "test", table.Name)
		assert.ElementsMatch(t, append(c.yes, "ReadWriteOnce", "ReadWriteOncePod"), got[capability.Yes])
		assert.ElementsMatch(t, append(c.unknown, "block", "ReadOnlyMany", "ReadWriteMany"), got[capability.Unknown])
	}
}

func TestAReportCannotClaimAMissingInterface(t *testing.T) {
	yes := capability.Answer{Verdict: capability.Yes, Reason: "reported"}
	no := capability.Answer{Verdict: capability.No, Reason: "reported"}
	fresh := func() *capability.Provisioner {
		return &capability.Provisioner{
			Version:     "1.2",
			Features:    answers{"clone": yes, "snapshot": no, "expand": yes, "attach": {Verdict: capability.Unknown}},
			Filesystems: map[string]answers{"xfs": {"expand": yes, "clone": no}},
		}
	}
	p := &reporting{report: fresh()}
	table := capabilities(t, p)
	assert.Equal(t, "1.2", table.Version)
	assert.Equal(t, yes, table.Features["clone"])
	assert.Equal(t, no, table.Features["snapshot"])
	assert.Equal(t, no, table.Features["restore"])
	assert.ErrorContains(t, table.Features["expand"].Err(), "does not offer expand")
	assert.ErrorContains(t, table.Features["attach"].Err(), "does not offer attach")
	assert.Equal(t, map[string]answers{"xfs": {"clone": no}}, table.Filesystems)
	assert.Equal(t, fresh(), p.report)
}

func TestACompleteReportIsPassedOn(t *testing.T) {
	p, ctx := &reporting{report: &capability.Provisioner{}}, t.Context()
	table := capabilities(t, p)

	p.report = &capability.Provisioner{Name: "test", Features: maps.Clone(table.Features)}
	assert.Same(t, p.report, capabilities(t, p), "a complete and consistent report is returned as it is")

	p.err = volume.ErrUnavailable
	_, err := volume.Capabilities(ctx, p)
	assert.ErrorIs(t, err, volume.ErrUnavailable)
}

func ExampleCapabilities() {
	offer, err := volume.Capabilities(context.Background(), hostpath.New())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(offer.Features[capability.Snapshot])
	// Output: no: plugin "volkit/hostpath" does not offer snapshot: use a plugin that does
}
