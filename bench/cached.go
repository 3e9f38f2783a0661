package main

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cachedBytes is how much of a file is in the page cache.
func cachedBytes(path string) (total int64) {
	file := must(os.Open(path))
	defer func() { check(file.Close()) }()
	data := must(unix.Mmap(int(file.Fd()), 0, int(must(file.Stat()).Size()), unix.PROT_READ, unix.MAP_SHARED))
	defer func() { check(unix.Munmap(data)) }()
	page := os.Getpagesize()
	resident := make([]byte, (len(data)+page-1)/page)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), uintptr(unsafe.Pointer(&resident[0]))); errno != 0 {
		check(errno)
	}
	for _, flags := range resident {
		total += int64(flags&1) * int64(page)
	}
	return total
}
