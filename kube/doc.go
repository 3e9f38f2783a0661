// Package kube gives a Go program, such as a console or a node agent, volkit's view of a Kubernetes cluster.
//
// [NewCatalog] answers what the cluster's storage classes can do, as the controller and the webhook do.
// [VolumeSpec] turns a PersistentVolume into a spec that a manager can acquire, and [NewSecretResolver]
// fetches the secrets that such a spec names. The package decides nothing itself: the answers are those
// of package capability, and the rules for volumes those of package manifest.
//
// It is a module of its own, so that only its users depend on Kubernetes' libraries.
package kube
