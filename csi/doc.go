// Package csi makes a CSI driver a volume plugin.
//
// [Dial] or [New] gives one [Plugin] per driver. Its steps are the driver's calls:
//
//	Attach       ControllerPublishVolume    Detach         ControllerUnpublishVolume
//	MountDevice  NodeStageVolume            UnmountDevice  NodeUnstageVolume
//	SetUp        NodePublishVolume          TearDown       NodeUnpublishVolume
//
// A step that the driver does not advertise succeeds without a call. The plugin counts no
// references and repeats no call that may have reached the driver: that is its caller's work.
//
// # Settings
//
// What Kubernetes reads from a CSIDriver object comes from [WithSettings] or [WithSettingsFrom]. It decides
// a volume's [volume.Traits], and what a publish tells the driver under csi.storage.k8s.io/: the workload
// (pod.name, pod.namespace, pod.uid, serviceAccount.name, ephemeral) and its tokens (serviceAccount.tokens).
// Drivers trust those keys, so a spec's own attributes of the same names are never sent.
//
// An inline volume (Spec.Ephemeral) is only published, as ReadWriteOnce, and always with ephemeral=true.
// FSGroup is sent to a driver that advertises VOLUME_MOUNT_GROUP, and an SELinux label as a mount option.
//
// # Provisioning
//
// The plugin also creates, deletes, expands, modifies, snapshots, lists, and reports usage and health. Unlike
// a step, such a call fails with errors.ErrUnsupported if the driver does not advertise it, and nothing is sent.
// A create or an expansion returns the size and source as the driver gave them; any other negative figure
// becomes 0. Lists follow every page, begin again if the driver rejects a token, and fail if the pages lead nowhere.
//
// # Limits
//
// Names keep to CSI's 128 bytes, and a spec's mount options to its 4 KiB. Ids and maps have the wider limits of
// package volume, since tokens and certificates outgrow CSI's. An id or publish context past those fails its call.
//
// # Capabilities
//
// [Plugin.Capabilities] tells what the driver offers, on a socket that serves the node, the
// controller or both. [Plugin.Can] narrows that by a storage class. For many classes or
// drivers use a [capability.Catalog], for which a plugin is a source.
//
// # Connections
//
// The plugin keeps one connection per endpoint. What it learns of the driver (name,
// capabilities, node id) is asked once, when first needed, and forgotten with the connection.
// When the driver goes, or another socket takes its path, the next call connects and asks
// again. Nothing runs in the background while the driver is down.
//
// A driver whose controller has a socket of its own needs [WithController]. Its node's socket
// alone cannot say whether volumes must be attached, and the plugin never guesses: CanAttach
// fails until it has the controller, or [WithSettings] says that there is no attach step.
//
// # Errors
//
// Every error is a [*volume.Error]. One that arose before the request could be sent has
// NoEffect; a missing or silent socket gives [volume.ErrUnavailable]. A driver's reply keeps
// its gRPC code, for status.Code, and reads as follows:
//
//	Code                                errors.Is                 NoEffect   Permanent
//	INVALID_ARGUMENT, OUT_OF_RANGE      volume.ErrInvalid         yes        yes
//	ALREADY_EXISTS                      volume.ErrConflict        yes        yes
//	UNIMPLEMENTED                       errors.ErrUnsupported     yes        yes
//	PERMISSION_DENIED, UNAUTHENTICATED  fs.ErrPermission          yes        yes
//	FAILED_PRECONDITION                 volume.ErrConflict        yes        no
//	NOT_FOUND, also on teardown         volume.ErrNotFound        yes        no
//	RESOURCE_EXHAUSTED                  volume.ErrExhausted       see below  no
//	ABORTED                             volume.ErrPending         no         no
//	UNAVAILABLE                         volume.ErrUnavailable     no         no
//	DEADLINE_EXCEEDED                   context.DeadlineExceeded  no         no
//	CANCELED                            context.Canceled          no         no
//	any other                                                     no         no
//
// RESOURCE_EXHAUSTED has NoEffect on an attach and on a create; from gRPC, for an oversized message, it reads
// as any other code. FAILED_PRECONDITION is Permanent on a node expansion and on creating a group snapshot.
//
// The request's secrets and tokens are masked in the driver's message, and so are its mount
// options and its attribute, parameter and publish context values of 8 bytes or more.
package csi
