// Package docker serves a node's volumes to Docker and Podman, by their volume-plugin protocol.
//
// The engines' volumes are the node's own, by the same names. [New] returns an [http.Handler], whose [Handler.Run]
// must run beside it; [Handler.Serve] does both on a socket from [Handler.Listen].
//
// # When a volume is released
//
// All the containers of a volume share one holder. The engines' calls cannot say when that may go: Docker
// sends an Unmount with a running container's id after "docker cp", repeats a Mount after a crash, and sends none after a timeout,
// while Podman restarts a container with no call at all. So a Mount's id only covers the time until its container
// shows in the kernel, and the kernel has the last word:
//
//   - An Unmount releases the volume if it leaves no id, and no mount namespace has the volume.
//   - Whatever the ids say, a volume is released once nothing has had it mounted or open for 40 seconds.
//   - The holders of an earlier boot are released at once.
//
// Nothing of this is stored but the holders, so the process can be killed under running containers.
// It must see them, so it needs Linux, root, and the host's process namespace.
package docker
