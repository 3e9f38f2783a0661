package capability_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
)

func TestAnUnreachableDriverCostsOnlyItsOwnAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		var calls atomic.Int64
		classes := capability.Classes{}
		for _, driver := range []string{"deaf", "down", "empty", "good", "panics"} {
			classes.Storage = append(classes.Storage, class{Name: driver + "-2", Provisioner: driver}, class{Name: driver, Provisioner: driver})
		}
		catalog := open(t, source(func(ctx context.Context, name string) (*capability.Provisioner, error) {
			calls.Add(1)
			switch name {
			case "good":
				return everything(), ctx.Err()
			case "empty":
				return nil, nil
			case "panics":
				panic("a bug")
			case "deaf":
				<-stuck
			}
			return nil, errDown
		}), classes)
		briefly := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			t.Cleanup(cancel)
			return ctx
		}

		start := time.Now()
		tables := catalog.Tables(briefly())
		assert.Equal(t, time.Second, time.Since(start))
		assert.EqualValues(t, 5, calls.Load())
		require.Len(t, tables, 10)
		for i, table := range tables {
			assert.Equal(t, classes.Storage[i^1].Name, table.Name)
			assert.Equal(t, table.Provisioner != "good", table.Features["create"].Unreachable, table.Name)
			assert.Equal(t, capability.No, table.Features["expand"].Verdict)
		}
		names, err := catalog.Matching(briefly(), "create", "block")
		require.NoError(t, err)
		assert.Equal(t, []string{"good", "good-2"}, names)

		for name, cause := range (kv{"deaf": "deadline exceeded", "down": "connection refused", "empty": "no report", "panics": "a bug"}) {
			a, err := catalog.Can(briefly(), name, "create")
			require.NoError(t, err)
			assert.Equal(t, capability.Unknown, a.Verdict)
			assert.ErrorIs(t, a.Err(), capability.ErrUnreachable)
			assert.ErrorContains(t, a.Err(), cause)
			assert.NotContains(t, a.Err().Error(), "hand-written", "that cannot help an operation")
		}

		calls.Store(0)
		names, err = catalog.Matching(briefly(), "create", "expand")
		require.NoError(t, err)
		assert.Empty(t, names)
		assert.Zero(t, calls.Load(), "every class refuses by itself")
	})
}

func TestUnknownNamesGetASuggestion(t *testing.T) {
	catalog := open(t, nil, capability.Classes{Storage: []class{{Name: "fast", Provisioner: "d", Annotations: kv{"storageclass.kubernetes.io/is-default-class": "false"}}}})
	for name, want := range (kv{"fsat": `did you mean "fast"?`, "archive": `use one of ["fast"]`, "": "is-default-class"}) {
		_, err := catalog.Can(t.Context(), name, "create")
		assert.ErrorIs(t, err, capability.ErrUnknownClass)
		assert.ErrorContains(t, err, want)
		_, err = catalog.Table(t.Context(), name)
		assert.ErrorIs(t, err, capability.ErrUnknownClass)
	}
	_, err := catalog.Can(t.Context(), "fast", "expnad")
	assert.ErrorIs(t, err, capability.ErrUnknownFeature)
	assert.ErrorContains(t, err, `did you mean "expand"?`)
	_, err = catalog.Matching(t.Context(), "create", "fly")
	assert.ErrorIs(t, err, capability.ErrUnknownFeature)
	assert.Equal(t, capability.No, catalog.Judge(t.Context(), class{Provisioner: "d"}, "fly").Verdict)

	for name, want := range map[string]capability.Feature{"Expand-Online": "expand-online", "rwx": rwx, "readwriteonce": rwo, "": "", "fly": ""} {
		f, err := capability.ParseFeature(name)
		assert.Equal(t, want, f)
		assert.Equal(t, want == "", err != nil, name)
	}
}

func TestTheNewestDefaultWinsAndThenTheFirstByName(t *testing.T) {
	marked := func(name, beta, value string, created int64) class {
		return class{Name: name, Provisioner: "d", Created: time.Unix(created, 0),
			Annotations: kv{"storageclass." + beta + "kubernetes.io/is-default-class": value}}
	}
	catalog := open(t, nil, capability.Classes{Storage: []class{
		marked("c", "", "true", 2), marked("b", "beta.", "true", 2), marked("a", "", "true", 1), marked("d", "", "True", 3),
	}})
	c, err := catalog.StorageClass("")
	require.NoError(t, err)
	assert.Equal(t, "b", c.Name)
	for _, table := range catalog.Tables(t.Context()) {
		assert.Equal(t, table.Name == "b", table.Default)
	}
	table, err := catalog.Table(t.Context(), "")
	require.NoError(t, err)
	text, err := json.Marshal(table)
	require.NoError(t, err)
	assert.Contains(t, string(text), `{"name":"b","provisioner":"d","default":true,"features":{"ReadOnlyMany":{"answer":"unknown","reason":`)
}

func TestSnapshotClassesAreChosenByDriver(t *testing.T) {
	classes := func(mark string) []capability.SnapshotClass {
		marked := kv{mark + ".storage.kubernetes.io/is-default-class": "true"}
		return []capability.SnapshotClass{
			{Name: "only", Driver: "one"},
			{Name: "plain", Driver: "two"}, {Name: "chosen", Driver: "two", Annotations: marked},
			{Name: "a", Driver: "unmarked"}, {Name: "b", Driver: "unmarked"},
			{Name: "x", Driver: "both", Annotations: marked}, {Name: "y", Driver: "both", Annotations: marked},
		}
	}
	catalog := open(t, nil, capability.Classes{Snapshots: classes("snapshot"), GroupSnapshots: classes("groupsnapshot"),
		Attributes: []capability.AttributesClass{{Name: "gold", Driver: "one", Parameters: kv{"iops": "9"}}}})
	for _, find := range []func(name, driver string) (capability.SnapshotClass, error){catalog.SnapshotClass, catalog.GroupSnapshotClass} {
		for _, c := range [][3]string{{"", "one", "only"}, {"", "two", "chosen"}, {"plain", "two", "plain"}} {
			found, err := find(c[0], c[1])
			require.NoError(t, err)
			assert.Equal(t, c[2], found.Name)
		}
		for _, c := range [][3]string{
			{"", "none", "add one"}, {"", "unmarked", "no default"}, {"", "both", "more than one default"},
			{"only", "two", `is for driver "one"`}, {"plian", "two", `did you mean "plain"`},
		} {
			_, err := find(c[0], c[1])
			assert.ErrorIs(t, err, capability.ErrUnknownClass)
			assert.ErrorContains(t, err, c[2])
		}
	}
	gold, err := catalog.AttributesClass("gold", "one")
	require.NoError(t, err)
	assert.Equal(t, kv{"iops": "9"}, gold.Parameters)
	_, err = catalog.AttributesClass("gold", "two")
	assert.ErrorContains(t, err, `is for driver "one"`)
}

func TestBadClassesLeaveTheOldOnesInPlace(t *testing.T) {
	type written = []capability.Provisioner
	catalog := open(t, nil, permissive())
	for want, classes := range map[string]capability.Classes{
		"storage class number 1 has no name":   {Storage: []class{{Provisioner: "d"}}},
		`storage class "a" is defined twice`:   {Storage: []class{{Name: "a", Provisioner: "d"}, {Name: "a", Provisioner: "e"}}},
		`storage class "a" has the policy`:     {Storage: []class{{Name: "a", Provisioner: "d", ReclaimPolicy: "Recycle"}}},
		`snapshot class "a" has the policy`:    {Snapshots: []capability.SnapshotClass{{Name: "a", Driver: "d", DeletionPolicy: "retain"}}},
		`group snapshot class "a" names no`:    {GroupSnapshots: []capability.SnapshotClass{{Name: "a"}}},
		"attributes class number 1 has no":     {Attributes: []capability.AttributesClass{{Driver: "d"}}},
		"provisioner number 1 has no name":     {Provisioners: written{{}}},
		`provisioner "d": it is defined twice`: {Provisioners: written{{Name: "d"}, {Name: "d"}}},
		`did you mean "clone"`:                 {Provisioners: written{{Name: "d", Features: answers{"clon": yes}}}},
		"use yes, no or unknown":               {Provisioners: written{{Name: "d", Filesystems: map[string]answers{"xfs": {"clone": {Verdict: "true"}}}}}},
	} {
		_, err := capability.NewCatalog(nil, classes)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, catalog.Replace(classes), want)
		_, err = catalog.StorageClass("c")
		assert.NoError(t, err)
	}
}

func TestACatalogSharesNoMemoryWithItsCaller(t *testing.T) {
	fresh := func() class {
		return class{Name: "c", Provisioner: "d", Parameters: kv{"k": "v"}, Annotations: kv{"k": "v"},
			MountOptions: []string{"v"}, AllowedTopologies: []map[string][]string{{"k": {"v"}}}}
	}
	c := fresh()
	catalog := open(t, nil, capability.Classes{Storage: []class{c}})
	for range 2 {
		c.Parameters["k"], c.Annotations["k"], c.MountOptions[0], c.AllowedTopologies[0]["k"][0] = "", "", "", ""
		c, _ = catalog.StorageClass("c")
		require.Equal(t, fresh(), c)
	}
}

func TestQueriesNeverSeeHalfAReplacement(t *testing.T) {
	drivers, _ := offering(everything())
	bare := capability.Classes{Storage: []class{{Name: "c", Provisioner: "d"}}}
	catalog := open(t, drivers, bare)
	var wg sync.WaitGroup
	wg.Go(func() {
		for range 200 {
			assert.NoError(t, catalog.Replace(bare))
			assert.NoError(t, catalog.Replace(permissive()))
		}
	})
	for range 200 {
		table := catalog.Tables(t.Context())[0]
		assert.Equal(t, table.Features["expand"].Verdict, table.Features["snapshot"].Verdict)
	}
	wg.Wait()
	assert.Equal(t, yes, can(t, catalog, "expand"))
}

func many(n int) (classes capability.Classes) {
	for i := range n {
		classes.Storage = append(classes.Storage, class{Name: fmt.Sprint("class-", i), Provisioner: "d", AllowVolumeExpansion: true})
	}
	return classes
}

func TestACachedQueryCostsOneCallToTheSourceAndNothingElse(t *testing.T) {
	drivers, calls := offering(everything())
	catalog := open(t, drivers, many(10))
	assert.Zero(t, calls.Load())
	ctx := t.Context()
	// Starting a goroutine would allocate. AllocsPerRun makes one more run, to warm up.
	assert.Zero(t, testing.AllocsPerRun(99, func() { _, _ = catalog.Can(ctx, "class-7", capability.ExpandOnline) }))
	assert.EqualValues(t, 100, calls.Load())
}

func BenchmarkCachedCan(b *testing.B) {
	for _, n := range []int{10, 10_000} {
		b.Run(fmt.Sprint(n, "-classes"), func(b *testing.B) {
			drivers, _ := offering(everything())
			catalog, ctx := open(b, drivers, many(n)), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				if a, err := catalog.Can(ctx, "class-7", capability.Expand); err != nil || a.Verdict != capability.Yes {
					b.Fatal(a, err)
				}
			}
		})
	}
}

func TestASoleClassIsTheDefaultUnlessItDeclines(t *testing.T) {
	for value, isDefault := range map[string]bool{"": true, "false": false} {
		class := capability.StorageClass{Name: "only", Provisioner: "d", Annotations: kv{"storageclass.kubernetes.io/is-default-class": value}}
		catalog, err := capability.NewCatalog(nil, capability.Classes{Storage: []capability.StorageClass{class}})
		require.NoError(t, err)
		_, err = catalog.StorageClass("")
		assert.Equal(t, isDefault, err == nil, value)
	}
}
