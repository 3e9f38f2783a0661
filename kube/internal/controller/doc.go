// Package controller keeps one StorageClassCapability for each StorageClass, and looks after ProvisionerCapabilities.
//
// It writes what the catalog of package mirror answers, and only when that differs from what is there. A fault in a
// class is a warning event on the class. A hand-written ProvisionerCapability gets the condition Accepted, and
// nothing else of it is touched. A probed one is marked when its heartbeat stops, and deleted after a week.
//
// The catalog needs these rights, across the cluster:
//
//	storage.k8s.io                storageclasses, volumeattributesclasses  list, watch
//	snapshot.storage.k8s.io       volumesnapshotclasses                    list, watch
//	groupsnapshot.storage.k8s.io  volumegroupsnapshotclasses               list, watch
//	storage.volkit.dev            provisionercapabilities                  list, watch
//
// The controller needs those and these, besides what leader election needs:
//
//	storage.volkit.dev            storageclasscapabilities                 list, watch, create, update, delete
//	storage.volkit.dev            provisionercapabilities                  delete
//	storage.volkit.dev            provisionercapabilities/status           update
//	events.k8s.io                 events                                   create, patch
//
// Its events are about cluster-scoped objects, and so go to the namespace "default".
package controller
