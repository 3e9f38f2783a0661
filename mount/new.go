package mount

import mountutils "k8s.io/mount-utils"

// Config adjusts the kernel's Mounter. The zero value suits most programs.
type Config struct {
	// Interface runs filesystem mounts, and unmounts that are not lazy. Binds never go
	// through it. By default, mounts run mount(8), and unmounts are system calls.
	// An Interface takes no context, so nothing ends a helper that it leaves hanging.
	Interface mountutils.Interface
}

// New returns the Mounter of the running kernel. It does no I/O. The Mounter is safe for
// concurrent use; share one, since it is what bounds the calls left on a hung mount.
// Off Linux, every method gives errors.ErrUnsupported.
func New(cfg Config) Mounter { return newKernel(cfg) }
