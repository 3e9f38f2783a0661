package csitest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/mount/mounttest"
)

// copyTree copies a directory's files, directories and symlinks into dst, with their modes.
func copyTree(src, dst string) error {
	return filepath.WalkDir(src, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		to := filepath.Join(dst, path[len(src):])
		switch {
		case entry.IsDir():
			return os.MkdirAll(to, info.Mode().Perm()|0o700)
		case entry.Type()&fs.ModeSymlink != 0:
			link, err := os.Readlink(path)
			if err != nil {
				return err
			}
			return os.Symlink(link, to)
		case entry.Type().IsRegular():
			return errors.Join(copyBytes(path, to), os.Truncate(to, info.Size()), os.Chmod(to, info.Mode().Perm()))
		}
		return nil
	})
}

// copyBytes copies a file or device onto a blank one. It skips zeros, so that sparse ones stay cheap.
func copyBytes(src, dst string) (err error) {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, in.Close()) }()
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buf, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	for offset := int64(0); ; {
		n, err := in.Read(buf)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && !bytes.Equal(buf[:n], zeros[:n]) {
			_, err = out.WriteAt(buf[:n], offset)
		}
		if err != nil {
			return err
		}
		offset += int64(n)
	}
}

// private returns a new copy of v, as a directory or a device.
func (k disk) private(v *vol, block bool) (string, error) {
	if k.absent() {
		return "", nil
	}
	if block {
		return k.newDevice(v, false)
	}
	dir, err := os.MkdirTemp(filepath.Dir(v.data), filepath.Base(v.data)+".copy")
	if err == nil {
		err = copyTree(v.data, dir)
	}
	return dir, internal(err)
}

// wipe empties v. Its directory stays, as mounts may show it.
func (k disk) wipe(v *vol) error {
	v.devices = nil
	if k.absent() {
		return nil
	}
	entries, err := os.ReadDir(v.data)
	for _, entry := range entries {
		err = errors.Join(err, k.removeAll(filepath.Join(v.data, entry.Name())))
	}
	return internal(errors.Join(err, os.RemoveAll(imageOf(v.data))))
}

// imageOf names the file beside a volume's or snapshot's directory that holds its bytes as a block device.
func imageOf(dir string) string { return dir + ".img" }

// save copies what v holds to dir. The caller holds v's lock.
func (k disk) save(v *vol, dir string) error {
	err := k.copy(v.data, dir)
	if machine, ok := k.mounter.(mounttest.Machine); ok && err == nil && v.devices[false] != "" {
		return internal(errors.Join(os.RemoveAll(imageOf(dir)), copyBytes(machine.Resolve(v.devices[false]), imageOf(dir))))
	}
	return err
}

// copy copies a volume's or snapshot's directory, and its image if it has one.
func (k disk) copy(from, to string) error {
	if k.absent() {
		return nil
	}
	err := copyTree(from, to)
	if _, missing := os.Stat(imageOf(from)); err == nil && missing == nil {
		err = copyBytes(imageOf(from), imageOf(to))
	}
	return internal(err)
}

// discard deletes a volume's or snapshot's directory and image.
func (k disk) discard(dir string) error {
	return internal(errors.Join(k.removeAll(dir), os.RemoveAll(imageOf(dir))))
}

// growDevices gives v's devices its size where they are files, as on the fake.
func (k disk) growDevices(v *vol) error {
	for _, device := range v.devices {
		path := k.mounter.(mounttest.Machine).Resolve(device)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			if err := os.Truncate(path, v.size.Load()); err != nil {
				return internal(err)
			}
		}
	}
	return nil
}

// usage counts the bytes and files in v's directory. Files that go meanwhile are left out.
func usage(v *vol) (size, files int64) {
	_ = filepath.Walk(v.data, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			files++
			if info.Mode().IsRegular() {
				size += info.Size()
			}
		}
		return nil
	})
	return size, files
}
