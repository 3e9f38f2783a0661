package capability_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
)

type (
	kv      = map[string]string
	answers = map[capability.Feature]capability.Answer
	class   = capability.StorageClass
	list    = []capability.Feature
)

const (
	sphere = "storageclass.kubesphere.io/"
	rwo    = capability.Feature("ReadWriteOnce")
	rwop   = capability.Feature("ReadWriteOncePod")
	rox    = capability.Feature("ReadOnlyMany")
	rwx    = capability.Feature("ReadWriteMany")
)

var (
	yes     = capability.Answer{Verdict: capability.Yes, Reason: "by the driver"}
	no      = capability.Answer{Verdict: capability.No, Reason: "by the driver"}
	unknown = capability.Answer{Verdict: capability.Unknown, Reason: "by the driver"}
	errDown = errors.New("connection refused")
)

type source func(ctx context.Context, name string) (*capability.Provisioner, error)

func (s source) Provisioner(ctx context.Context, name string) (*capability.Provisioner, error) {
	return s(ctx, name)
}

// offering is a source whose every driver gives the report, or for nil is down. It counts its calls.
func offering(p *capability.Provisioner) (source, *atomic.Int64) {
	var calls atomic.Int64
	return func(context.Context, string) (*capability.Provisioner, error) {
		if calls.Add(1); p == nil {
			return nil, errDown
		}
		return p, nil
	}, &calls
}

func everything() *capability.Provisioner {
	p := &capability.Provisioner{Name: "d", Features: answers{}}
	for _, f := range capability.Features() {
		p.Features[f] = yes
	}
	return p
}

// permissive has one class, "c" of driver "d", that refuses nothing.
func permissive() capability.Classes {
	return capability.Classes{
		Storage:        []class{{Name: "c", Provisioner: "d", AllowVolumeExpansion: true}},
		Snapshots:      []capability.SnapshotClass{{Name: "s", Driver: "d"}},
		GroupSnapshots: []capability.SnapshotClass{{Name: "g", Driver: "d"}},
	}
}

func open(t testing.TB, drivers capability.Source, classes capability.Classes) *capability.Catalog {
	c, err := capability.NewCatalog(drivers, classes)
	require.NoError(t, err)
	return c
}

// can asks about the class "c".
func can(t testing.TB, c *capability.Catalog, f capability.Feature) capability.Answer {
	a, err := c.Can(t.Context(), "c", f)
	require.NoError(t, err)
	return a
}

func TestAClassRefusesWithoutAskingTheDriver(t *testing.T) {
	type edit = func(*capability.Classes)
	annotate := func(key, value string) edit {
		return func(c *capability.Classes) { c.Storage[0].Annotations = kv{sphere + key: value} }
	}
	modes := list{rwo, rwop, rox, rwx}
	for i, c := range []struct {
		edit    edit
		reason  string
		refused list
	}{
		{func(c *capability.Classes) { c.Storage[0].AllowVolumeExpansion = false }, "allowVolumeExpansion", list{"expand", "expand-online"}},
		{func(c *capability.Classes) { c.Snapshots[0] = capability.SnapshotClass{Name: "c", Driver: "e"} }, "VolumeSnapshotClass", list{"snapshot"}},
		{func(c *capability.Classes) { c.GroupSnapshots = nil }, "VolumeGroupSnapshotClass", list{"group-snapshot"}},
		{func(c *capability.Classes) { c.Storage[0].Parameters = kv{"csi.storage.k8s.io/secret-name": "hunter2"} }, "secret-namespace", list{"create", "clone", "restore"}},
		{annotate("allow-clone", "true"), "", nil},
		{annotate("allow-clone", "false"), "allow-clone", list{"clone"}},
		{annotate("allow-clone", "maybe"), "malformed", list{"clone"}},
		{annotate("allow-snapshot", "false"), "allow-snapshot", list{"snapshot", "group-snapshot"}},
		{annotate("supported-access-modes", `["ReadWriteOnce", "ROX"]`), "supported-access-modes", list{rwop, rwx}},
		{annotate("supported-access-modes", `ReadWriteOnce`), "malformed", modes},
		{annotate("supported-access-modes", `["ReadWrite"]`), "malformed", modes},
		{annotate("supported-access-modes", `[null]`), "malformed", modes},
		{annotate("supported-access-modes", `[1]`), "malformed", modes},
		{annotate("supported-access-modes", `"AAE="`), "malformed", modes},
		{annotate("supported-access-modes", `null`), "malformed", modes},
	} {
		classes := permissive()
		c.edit(&classes)
		classes.Provisioners = []capability.Provisioner{*everything()}
		drivers, calls := offering(everything())
		catalog := open(t, drivers, classes)
		for _, f := range capability.Features() {
			a := can(t, catalog, f)
			if asked := calls.Swap(0); slices.Contains(c.refused, f) {
				assert.Zero(t, asked, "case %d, %s", i, f)
				require.ErrorIs(t, a.Err(), errors.ErrUnsupported, "case %d, %s", i, f)
				assert.ErrorContains(t, a.Err(), c.reason)
				assert.NotContains(t, a.Reason, "hunter2")
			} else {
				assert.Equal(t, yes, a, "case %d, %s", i, f)
			}
		}
	}
}

func TestStaticClassesProvisionNothingAndBlockNoMount(t *testing.T) {
	drivers, calls := offering(nil)
	catalog := open(t, drivers, capability.Classes{Storage: []class{{Name: "c", Provisioner: "kubernetes.io/no-provisioner"}}})
	for _, f := range (list{"create", "clone", "restore", "snapshot", "expand"}) {
		assert.ErrorContains(t, can(t, catalog, f).Err(), "no-provisioner", f)
	}
	for _, f := range (list{"block", rwo, rwx}) {
		assert.NoError(t, can(t, catalog, f).Err(), f)
	}
	assert.Zero(t, calls.Load())
}

func TestHandWrittenEntriesFillGapsAndStandIn(t *testing.T) {
	classes := permissive()
	classes.Provisioners = []capability.Provisioner{{Name: "d", Features: answers{
		"create": {Verdict: capability.No}, "block": {Verdict: capability.No, Reason: "tried it"},
		rwx: {Verdict: capability.Yes}, rox: {Verdict: capability.Unknown},
	}}}
	up, _ := offering(&capability.Provisioner{Features: answers{"create": yes, "block": unknown, rox: unknown}})
	catalog := open(t, up, classes)
	assert.Equal(t, yes, can(t, catalog, "create"))
	assert.Regexp(t, `^no: the hand-written entry.*tried it`, can(t, catalog, "block").String())
	assert.Equal(t, capability.Yes, can(t, catalog, rwx).Verdict)
	assert.Equal(t, unknown, can(t, catalog, rox))
	assert.Regexp(t, `^unknown: driver "d" does not say`, can(t, catalog, "list").String())
	assert.NoError(t, can(t, catalog, "list").Err())

	down, _ := offering(nil)
	for _, drivers := range []capability.Source{down, nil} {
		catalog = open(t, drivers, classes)
		assert.Equal(t, capability.No, can(t, catalog, "clone").Verdict)
		assert.Equal(t, capability.Yes, can(t, catalog, rwx).Verdict)
		assert.NoError(t, can(t, catalog, rox).Err())
		assert.ErrorIs(t, can(t, catalog, "list").Err(), capability.ErrUnreachable)
	}
}

func TestAnInTreeClassIsAnsweredByItsDriverAndFilesystem(t *testing.T) {
	p := everything()
	p.Filesystems = map[string]answers{"vfat": {"expand": no}}
	catalog := open(t, source(func(_ context.Context, name string) (*capability.Provisioner, error) {
		assert.Equal(t, "ebs.csi.aws.com", name)
		return p, nil
	}), capability.Classes{Snapshots: []capability.SnapshotClass{{Name: "s", Driver: "ebs.csi.aws.com"}}})
	for fs, want := range map[string]capability.Answer{"vfat": no, "ext4": yes} {
		c := class{Provisioner: "kubernetes.io/aws-ebs", AllowVolumeExpansion: true, Parameters: kv{"fsType": fs}}
		assert.Equal(t, want, catalog.Judge(t.Context(), c, "expand"))
		assert.Equal(t, want, catalog.Judge(t.Context(), c, "expand-online"))
		assert.Equal(t, yes, catalog.Judge(t.Context(), c, "snapshot"))
	}
}

func TestEveryQueryAgreesAndDependentsFollow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	someReport := func() *capability.Provisioner {
		p := &capability.Provisioner{Name: "d", Features: answers{}}
		for _, f := range capability.Features() {
			if i := random.IntN(4); i < 3 {
				p.Features[f] = capability.Answer{Verdict: []capability.Verdict{capability.Yes, capability.No, capability.Unknown}[i]}
			}
		}
		return p
	}
	for round := range 200 {
		classes := permissive()
		classes.Storage[0].AllowVolumeExpansion = random.IntN(2) == 0
		classes.Storage[0].Annotations = kv{sphere + "allow-clone": fmt.Sprint(random.IntN(2) == 0)}
		classes.Snapshots = classes.Snapshots[:random.IntN(2)]
		classes.Provisioners = []capability.Provisioner{*someReport()}[:random.IntN(2)]
		drivers, _ := offering([]*capability.Provisioner{nil, someReport(), someReport()}[round%3])
		catalog := open(t, drivers, classes)
		table, err := catalog.Table(t.Context(), "c")
		require.NoError(t, err)
		require.Equal(t, []capability.Table{table}, catalog.Tables(t.Context()))
		for _, f := range capability.Features() {
			a := can(t, catalog, f)
			require.NotEmpty(t, a.Reason)
			require.Equal(t, a, table.Features[f])
			require.Equal(t, a, catalog.Judge(t.Context(), classes.Storage[0], f))
			matching, err := catalog.Matching(t.Context(), f)
			require.NoError(t, err)
			require.Equal(t, a.Verdict == capability.Yes, len(matching) == 1)
		}
		for f, base := range map[capability.Feature]capability.Feature{"expand-online": "expand", "clone": "create", "restore": "create"} {
			a, b := table.Features[f], table.Features[base]
			require.False(t, a.Err() == nil && b.Err() != nil, "%s %v, yet %s %v", f, a, base, b)
			require.False(t, a.Verdict == capability.Yes && b.Verdict != capability.Yes, "%s %v, yet %s %v", f, a, base, b)
		}
	}
}

func TestARefusalNamesItsCauseOnce(t *testing.T) {
	err := capability.Answer{Verdict: capability.No, Reason: "unsupported operation: it needs CAP_SYS_RESOURCE"}.Err()
	assert.EqualError(t, err, "unsupported operation: it needs CAP_SYS_RESOURCE")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
