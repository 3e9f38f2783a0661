package mirror

import (
	"context"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// retry is how often a kind that the cluster lacks is looked for. Watching the CRDs instead would take more rights.
const retry = 5 * time.Second

// follower keeps the mirror's objects of one kind current. It is a reflector's store.
type follower struct {
	mirror *Mirror
	kind   kind
	synced chan<- error
	once   sync.Once
}

func (f *follower) run(ctx context.Context, client dynamic.Interface) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, version := range f.kind.versions {
			resource := schema.GroupVersionResource{Group: f.kind.group, Version: version, Resource: f.kind.resource}
			err := f.follow(ctx, client.Resource(resource))
			if apierrors.IsNotFound(err) {
				continue
			}
			if err != nil && ctx.Err() == nil {
				f.once.Do(func() { f.synced <- err })
				log.FromContext(ctx).Error(err, "Cannot follow the cluster; will retry", "resource", f.kind.resource)
			}
			return
		}
		_ = f.Replace(nil, "") // no version is served, so there are none
	}, retry)
}

func (f *follower) follow(ctx context.Context, client dynamic.ResourceInterface) error {
	source := plainLists{&cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
		WatchFuncWithContext: client.Watch,
	}}
	return cache.NewNamedReflector(f.kind.resource, source, &unstructured.Unstructured{}, f, 0).ListAndWatchWithContext(ctx)
}

// plainLists turns streaming lists off: they stall on an old etcd, and hide an unreachable server behind retries.
type plainLists struct{ *cache.ListWatch }

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

func (f *follower) read(item any) (key, *Object) {
	u := item.(*unstructured.Unstructured)
	return key{f.kind.name, u.GetName()}, f.kind.object(u)
}

func (f *follower) Add(item any) error { return f.Update(item) }
func (f *follower) Resync() error      { return nil }

func (f *follower) Update(item any) error {
	k, o := f.read(item)
	f.mirror.change(func(all map[key]*Object) bool { all[k] = o; return true })
	return nil
}

func (f *follower) Delete(item any) error {
	k, _ := f.read(item)
	f.mirror.change(func(all map[key]*Object) bool { delete(all, k); return true })
	return nil
}

func (f *follower) Replace(items []any, _ string) error {
	listed := make(map[key]*Object, len(items))
	for _, item := range items {
		k, o := f.read(item)
		listed[k] = o
	}
	f.mirror.change(func(all map[key]*Object) bool {
		before := len(all)
		maps.DeleteFunc(all, func(k key, _ *Object) bool { return k.kind == f.kind.name })
		maps.Copy(all, listed)
		return len(listed) > 0 || len(all) != before
	})
	f.once.Do(func() { f.synced <- nil })
	return nil
}
