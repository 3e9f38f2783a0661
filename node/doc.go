// Package node is a whole node, wired: a manager with the built-in plugins, CSI drivers that it
// remembers, Kubernetes manifests, and a control socket. The volkit command is a thin layer over it.
//
// A [Client] has one method for each command. It goes through the root's agent if one is running,
// and otherwise opens the root for the length of the call, so any number of programs can share one.
//
// To be the agent, [Open] a [Node] and call [Node.Serve]. Its manager is yours to use meanwhile.
// A program that wants neither manifests nor a socket needs only package manager.
//
// # Classes
//
// While the manifests define no storage class, there is one called "image" on volkit/image, and one for each
// CSI driver under the driver's name, all with expansion, snapshots and group snapshots allowed. The default is
// "image", unless a driver was given: then it is that driver's, and of several none is.
package node
