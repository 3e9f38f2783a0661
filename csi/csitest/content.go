package csitest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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
