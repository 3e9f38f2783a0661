package mounttest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Opcodes from linux/fuse.h.
const (
	fuseLookup      = 1
	fuseForget      = 2
	fuseGetattr     = 3
	fuseStatfs      = 17
	fuseInit        = 26
	fuseOpendir     = 27
	fuseReaddir     = 28
	fuseReleasedir  = 29
	fuseInterrupt   = 36
	fuseBatchForget = 42
)

// mountFUSE serves an empty directory. It has no files because opening one makes the Go
// runtime poll it, in a system call that can block the goroutine that has to answer.
func mountFUSE(path string) (*Server, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w: %w", err, errors.ErrUnsupported)
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", fd, os.Getuid(), os.Getgid())
	if err := unix.Mount(serverSource, path, serverType, unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		_ = unix.Close(fd)
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENODEV) {
			err = fmt.Errorf("%w: %w", err, errors.ErrUnsupported)
		}
		return nil, err
	}
	// Only now: the descriptor cannot be polled before it is mounted.
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	conn, _ := device.SyscallConn() // fails only for a nil file
	done := make(chan struct{})
	s := &Server{stop: func() {
		_ = device.Close()
		<-done
	}}
	buf := make([]byte, 16<<10)
	_, _ = s.answer(fd, buf) // INIT is waiting, and a Hang must not come before it
	go func() {
		defer close(done)
		s.serve(conn, buf)
	}()
	return s, nil
}

// serve answers requests until the server is killed or its last mount has gone.
func (s *Server) serve(conn syscall.RawConn, buf []byte) {
	for s.wait(context.Background()) {
		var err error
		closed := conn.Read(func(fd uintptr) (ready bool) {
			ready, err = s.answer(int(fd), buf)
			return ready
		})
		if closed != nil || err != nil {
			return
		}
	}
}

// answer handles one request, and reports false if there was none. A hung server reads nothing:
// a thread whose request was read cannot be killed, and would keep the process from exiting.
func (s *Server) answer(fd int, buf []byte) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return true, os.ErrClosed
	} else if s.resumed != nil {
		return true, nil
	}
	switch _, err := unix.Read(fd, buf); {
	case errors.Is(err, unix.EAGAIN):
		return false, nil
	case errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOENT):
		return true, nil
	case err != nil:
		return true, err
	}
	order := binary.NativeEndian
	out := make([]byte, 128)
	body := out[16:] // after fuse_out_header
	size, errno := 0, unix.Errno(0)
	switch order.Uint32(buf[4:]) {
	case fuseForget, fuseBatchForget, fuseInterrupt:
		return true, nil
	case fuseInit: // fuse_init_out
		size = 64
		order.PutUint32(body[0:], 7)     // major
		order.PutUint32(body[4:], 26)    // minor
		order.PutUint32(body[20:], 4096) // max_write
	case fuseGetattr: // fuse_attr_out, valid for no time so that every stat asks
		size = 104
		order.PutUint64(body[16:], 1)                  // ino
		order.PutUint32(body[76:], unix.S_IFDIR|0o755) // mode
		order.PutUint32(body[80:], 2)                  // nlink
	case fuseStatfs: // fuse_statfs_out
		size = 80
		order.PutUint32(body[40:], 4096) // bsize
		order.PutUint32(body[44:], 255)  // namelen
	case fuseOpendir: // fuse_open_out
		size = 16
	case fuseReaddir, fuseReleasedir:
	case fuseLookup:
		errno = unix.ENOENT
	default:
		errno = unix.ENOSYS
	}
	order.PutUint32(out[0:], uint32(16+size))
	order.PutUint32(out[4:], -uint32(errno))
	copy(out[8:16], buf[8:16])           // the request's id
	_, _ = unix.Write(fd, out[:16+size]) // fails only if the caller has gone
	return true, nil
}
