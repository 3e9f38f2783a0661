package archive

import (
	"cmp"
	"io"
	"os"
)

// imageOutput takes a raw image, which has no end marker. So it stays off a whole number of MiB until it is finished.
type imageOutput interface {
	// add takes the next MiB, or what is left of the image.
	add(piece []byte) error
	finish() error
}

func imageOutputFor(w io.Writer) imageOutput {
	if p, ok := w.(plain); ok {
		w = p.Writer
	}
	file, ok := w.(*os.File)
	if !ok {
		return &imageStream{w: w}
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	_, appendErr := file.WriteAt(nil, 0) // refused if it is open for appending
	if cmp.Or(statErr, seekErr, appendErr) != nil || !info.Mode().IsRegular() || offset != info.Size() {
		return &imageStream{w: w}
	}
	return &imageFile{file: file, end: offset}
}

// imageStream crosses each MiB's end by a write of two bytes, as a kill can cut a longer one anywhere.
type imageStream struct {
	w io.Writer
	// held is the last byte so far.
	held []byte
}

func (s *imageStream) add(piece []byte) error {
	s.held = append(s.held, piece[0])
	last := len(piece) - 1
	if last == 0 {
		return nil
	}
	if _, err := s.w.Write(s.held); err != nil {
		return err
	}
	s.held = append(s.held[:0], piece[last])
	_, err := s.w.Write(piece[1:last])
	return err
}

func (s *imageStream) finish() error {
	_, err := s.w.Write(s.held)
	return err
}

// imageFile leaves holes for zeros. The file is a byte too long before each write, as a kill can end one at any page.
type imageFile struct {
	file *os.File
	end  int64
}

func (f *imageFile) add(piece []byte) error {
	if err := f.file.Truncate(f.end + int64(len(piece)) + 1); err != nil {
		return err
	}
	for len(piece) > 0 {
		run, hole := nextRun(piece)
		if !hole {
			if _, err := f.file.WriteAt(run, f.end); err != nil {
				return err
			}
		}
		piece = piece[len(run):]
		f.end += int64(len(run))
	}
	return nil
}

func (f *imageFile) finish() error {
	if _, err := f.file.Seek(f.end, io.SeekStart); err != nil {
		return err
	}
	return f.file.Truncate(f.end)
}
