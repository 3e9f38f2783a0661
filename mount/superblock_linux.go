package mount

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// Where an ext2, ext3 or ext4 keeps its superblock, and the fields that are read from it.
const (
	extSuperblockAt   = 1024
	extSuperblockSize = 1024

	extMagicAt    = 0x38
	extStateAt    = 0x3a
	extCompatAt   = 0x5c
	extIncompatAt = 0x60
	extROCompatAt = 0x64

	extMagic = 0xef53

	extStateErrors        = 0x2
	extCompatJournal      = 0x4
	extIncompatRecover    = 0x4
	extIncompatJournalDev = 0x8
	extROCompatQuota      = 0x100

	// The features that ext3 has. Any other makes an ext4.
	ext3Incompat = 0x2 | extIncompatRecover | 0x10
	ext3ROCompat = 0x1 | 0x2 | 0x4
)

// superblock is what the start of a disk says. The zero value is a disk with neither ext nor xfs.
type superblock struct {
	fsType string

	// Only an ext filesystem tells these.
	hasErrors    bool
	dirtyJournal bool
	hasQuota     bool
}

func readSuperblock(disk *os.File) (superblock, error) {
	start := make([]byte, extSuperblockAt+extSuperblockSize)
	if _, err := disk.ReadAt(start, 0); errors.Is(err, io.EOF) {
		return superblock{}, nil
	} else if err != nil {
		return superblock{}, err
	}
	if string(start[:4]) == "XFSB" {
		return superblock{fsType: "xfs"}, nil
	}
	ext := start[extSuperblockAt:]
	compat := binary.LittleEndian.Uint32(ext[extCompatAt:])
	incompat := binary.LittleEndian.Uint32(ext[extIncompatAt:])
	roCompat := binary.LittleEndian.Uint32(ext[extROCompatAt:])
	if binary.LittleEndian.Uint16(ext[extMagicAt:]) != extMagic || incompat&extIncompatJournalDev != 0 {
		return superblock{}, nil
	}
	found := superblock{
		fsType:       "ext2",
		hasErrors:    binary.LittleEndian.Uint16(ext[extStateAt:])&extStateErrors != 0,
		dirtyJournal: incompat&extIncompatRecover != 0,
		hasQuota:     roCompat&extROCompatQuota != 0,
	}
	switch {
	case incompat&^ext3Incompat != 0 || roCompat&^ext3ROCompat != 0:
		found.fsType = "ext4"
	case compat&extCompatJournal != 0:
		found.fsType = "ext3"
	}
	return found, nil
}
