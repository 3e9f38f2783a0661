// Package launch starts the CSI drivers that a node has on record, from a binary or an image. It is no supervisor.
//
// [node.Client.AddDriver] records a process. [Exec] replaces the calling program with it, so that whatever supervises
// that program supervises the driver, and its signals and exit status need no passing on. Where systemd
// runs, [Start] installs a unit that does so through the volkit command, and waits until the driver answers.
//
// An environment file is read at each start. Its values reach the driver's environment, and no argument, unit or record of volkit's.
//
// The package needs Linux.
package launch
