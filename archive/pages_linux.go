package archive

import (
	"archive/tar"
	"io"
	"strings"
)

// GNU tar takes a stream for whole if it ends before or within a header block, and not if it ends within data, be that
// a file's or an extended header's. Pipes and files take an interrupted write by whole pages. So an archive
// is written in whole pages too, and laid out so that each page but the first starts with data.

// pageSize divides that of every machine.
const pageSize = 4096

// pageWriter is a buffer that, until flush, passes on only whole pages.
type pageWriter struct {
	stream io.Writer
	buffer []byte
	// offset counts all that it was given.
	offset int64
}

func (w *pageWriter) write(data []byte) error {
	w.offset += int64(len(data))
	if len(data) > cap(w.buffer)-len(w.buffer) {
		toPageEnd := -len(w.buffer) & (pageSize - 1)
		w.buffer = append(w.buffer, data[:toPageEnd]...)
		data = data[toPageEnd:]
		if err := w.flush(); err != nil {
			return err
		}
	}
	if len(data) > cap(w.buffer) {
		pages := len(data) &^ (pageSize - 1)
		if _, err := w.stream.Write(data[:pages]); err != nil {
			return err
		}
		data = data[pages:]
	}
	w.buffer = append(w.buffer, data...)
	return nil
}

func (w *pageWriter) flush() error {
	if len(w.buffer) == 0 {
		return nil
	}
	_, err := w.stream.Write(w.buffer)
	w.buffer = w.buffer[:0]
	return err
}

// usualHeader is the length of an extended header, its records and the entry's own header. Guessing it saves encoding twice.
const usualHeader = 3 * blockSize

var filler = strings.Repeat(" ", blockSize)

// encodeHeader lengthens the next entry's comment until neither its own header block nor the following entry starts a page.
// The result lasts until the next call.
func (w *writer) encodeHeader(header *tar.Header) ([]byte, error) {
	startsPage := func(length int) bool {
		data := w.out.offset + int64(length)
		next := data + header.Size + int64(len(padding(header.Size)))
		return (data-blockSize)%pageSize == 0 || next%pageSize == 0
	}
	for length := usualHeader; ; {
		for ; startsPage(length); length += blockSize {
			setRecord(header, "comment", header.PAXRecords["comment"]+filler)
		}
		w.header.Reset()
		if err := tar.NewWriter(&w.header).WriteHeader(header); err != nil {
			return nil, err
		}
		length = w.header.Len()
		if !startsPage(length) {
			return w.header.Bytes(), nil
		}
	}
}

func (w *writer) writeHeader(header *tar.Header) error {
	blocks, err := w.encodeHeader(header)
	if err != nil {
		return err
	}
	return w.out.write(blocks)
}
