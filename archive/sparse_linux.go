package archive

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// archive/tar reads sparse files only as if their holes were zeros, and cannot write them. This file fills both gaps.

// extent is a stretch of a file that is no hole.
type extent struct{ offset, length int64 }

func (e extent) end() int64 { return e.offset + e.length }

// maxExtents keeps a file's map within the 1 MiB that archive/tar reads, here and in podman.
const maxExtents = 25_000

const sparsePrefix = "GNU.sparse."

// findExtents returns at most maxExtents. Beyond that, it counts the smallest holes as data.
func findExtents(fd int, size int64) ([]extent, error) {
	var extents []extent
	var leastHole int64
	for at := int64(0); at < size; {
		start, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		}
		if err != nil {
			return nil, err
		}
		at, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		if errors.Is(err, unix.ENXIO) { // it has just shrunk
			break
		}
		if err != nil {
			return nil, err
		}
		extents = appendExtent(extents, extent{start, min(at, size) - start}, leastHole)
		for len(extents) > maxExtents {
			leastHole = max(2*leastHole, 8<<10)
			joined := extents[:0]
			for _, e := range extents {
				joined = appendExtent(joined, e, leastHole)
			}
			extents = joined
		}
	}
	return extents, nil
}

func appendExtent(extents []extent, e extent, leastHole int64) []extent {
	if last := len(extents) - 1; last >= 0 && e.offset-extents[last].end() < leastHole {
		extents[last].length = e.end() - extents[last].offset
		return extents
	}
	return append(extents, e)
}

func padding(length int64) []byte { return zeros[:-length&(blockSize-1)] }

// addSparseFile writes format 1.0: an entry under another name, whose data is the map and then the extents.
func (w *writer) addSparseFile(fd int, header *tar.Header, extents []extent) error {
	path := header.Name
	extents = append(extents, extent{header.Size, 0}) // GNU tar takes the length from the last
	table := fmt.Appendf(nil, "%d\n", len(extents))
	var held int64
	for _, e := range extents {
		table = fmt.Appendf(table, "%d\n%d\n", e.offset, e.length)
		held += e.length
	}
	table = append(table, padding(int64(len(table)))...)

	// tar.Writer drops these records, so they go in under a stand-in of the same length. No checksum covers them.
	standIn := rand.Text()[:len(sparsePrefix)]
	setRecord(header, standIn+"major", "1")
	setRecord(header, standIn+"minor", "0")
	setRecord(header, standIn+"name", path)
	setRecord(header, standIn+"realsize", strconv.FormatInt(header.Size, 10))
	header.Name = "./GNUSparseFile.0/data"
	header.Size = int64(len(table)) + held
	encoded, err := w.encodeHeader(header)
	if err != nil {
		return err
	}
	start := bytes.ReplaceAll(encoded, []byte(standIn), []byte(sparsePrefix))
	if err := w.out.write(append(start, table...)); err != nil {
		return err
	}
	for _, e := range extents {
		if err := w.copyExtent(fd, path, e); err != nil {
			return err
		}
	}
	return w.out.write(padding(held))
}

// Where a header block has what is needed here.
const (
	sizeField      = 124
	typeField      = 156
	oldMapField    = 386
	oldMapInHeader = 4
	oldMapInBlock  = 21
	numberSize     = 12
)

// sparseMap returns an entry's extents, or false if it is not sparse. blocks are all
// that tar.Reader took for its header, and has found sound: so the map is in order, and within the file.
func sparseMap(header *tar.Header, blocks []byte) ([]extent, bool) {
	records := header.PAXRecords
	switch {
	case header.Typeflag == tar.TypeGNUSparse:
		return oldSparseMap(ownBlock(blocks)), true
	case records[sparsePrefix+"major"] == "1" && records[sparsePrefix+"minor"] == "0":
		count, rest, _ := strings.Cut(string(ownBlock(blocks)[blockSize:]), "\n")
		n, _ := strconv.Atoi(count)
		return pairs(strings.Split(rest, "\n")[:2*n]), true
	case records[sparsePrefix+"map"] != "" && records[sparsePrefix+"major"] <= "0": // formats 0.0 and 0.1
		return pairs(strings.Split(records[sparsePrefix+"map"], ",")), true
	}
	return nil, false
}

// ownBlock skips the entries that only extend a header.
func ownBlock(blocks []byte) []byte {
	for strings.IndexByte("xLK", blocks[typeField]) >= 0 {
		size := number(blocks[sizeField:])
		blocks = blocks[blockSize+size+int64(len(padding(size))):]
	}
	return blocks
}

func pairs(numbers []string) []extent {
	extents := make([]extent, len(numbers)/2)
	for i := range extents {
		extents[i].offset, _ = strconv.ParseInt(numbers[2*i], 10, 64)
		extents[i].length, _ = strconv.ParseInt(numbers[2*i+1], 10, 64)
	}
	return extents
}

// oldSparseMap reads GNU tar's default format, whose map starts in the header and goes on in the blocks after it.
func oldSparseMap(blocks []byte) (extents []extent) {
	for start, count := oldMapField, oldMapInHeader; len(blocks) > 0; start, count = 0, oldMapInBlock {
		for fields := blocks[start : start+2*numberSize*count]; len(fields) > 0 && fields[0] != 0; fields = fields[2*numberSize:] {
			extents = append(extents, extent{number(fields), number(fields[numberSize:])})
		}
		blocks = blocks[blockSize:]
	}
	return extents
}

// number reads the field at the start of data: octal text or, with the top bit set, binary.
func number(data []byte) (n int64) {
	field := data[:numberSize]
	if field[0]&0x80 == 0 {
		text, _, _ := strings.Cut(strings.Trim(string(field), " \x00"), "\x00")
		n, _ = strconv.ParseInt(text, 8, 64)
		return n
	}
	for _, digit := range field[1:] {
		n = n<<8 | int64(digit)
	}
	return n
}
