// Package transfer gets data into and out of a node's volumes, on any plugin or CSI driver.
//
// [Export] writes a volume as a stream, and [Import] makes a new volume of one; package archive has the formats.
// [Start] runs a command in a volume, in a copy of it, or in a fork, which is how existing backup tools are used.
//
// All three are made of a [node.Client]'s public calls, so they work with an agent and without, and take the root only
// for those calls and never while data moves. Whatever they hold or make meanwhile belongs to a [node.Lease]:
// they clear it up themselves, also after a failure or a cancellation, and after a kill the next Reconcile does.
//
// The package needs Linux. A program that has only a manager can acquire a volume, and use package archive on its path.
package transfer
