package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fio runs one job on the file "data" in dir, and returns the time that fio itself measured.
func fio(dir string, args ...string) time.Duration {
	cmd := exec.Command("fio", append([]string{"--name=bench", "--filename=data", "--ioengine=psync", "--output-format=json"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	var report struct {
		Jobs []struct {
			Read, Write struct{ Runtime int64 } // in milliseconds
		}
	}
	check(json.Unmarshal(must(cmd.Output()), &report))
	job := report.Jobs[0]
	return time.Duration(job.Read.Runtime+job.Write.Runtime) * time.Millisecond
}

// dataPath gives each round new volumes, so that the writes pay for the room that an image has yet to get.
func dataPath(b *bench, name string) {
	size := b.bytes(gib)
	jobs := []struct {
		what   string
		target float64
		args   []string
	}{
		{"1 MiB writes", 0.95, []string{"--rw=write", "--bs=1M", "--end_fsync=1"}},
		{"cold 1 MiB reads", 0.85, []string{"--rw=read", "--bs=1M"}},
		{"4 KiB random writes with fsync", 0.9, []string{"--rw=randwrite", "--bs=4k", "--fsync=1", fmt.Sprint("--io_size=", 4096*b.count(2000))}},
	}
	var times [3][3]sample // by place, then job
	runJobs := func(place int, dir string) {
		for i, job := range jobs {
			b.settle()
			if i > 0 {
				evict(filepath.Join(dir, "data"))
			}
			times[place][i] = append(times[place][i], fio(dir, append(job.args, fmt.Sprint("--size=", size))...))
		}
	}
	im := b.images()
	defer im.end()
	inVolume := func(place int, class string) func() time.Duration {
		return func() time.Duration {
			volume, dir := im.hold(class, size)
			defer im.remove(volume)
			runJobs(place, dir)
			return 0
		}
	}
	inTurns(b.rounds, func() time.Duration {
		dir := b.fresh()
		check(os.Mkdir(dir, 0o750))
		runJobs(0, dir)
		check(os.RemoveAll(dir))
		return 0
	}, inVolume(1, plainClass), inVolume(2, poolClass))

	for i, job := range jobs {
		b.asFast(name+": "+job.what, times[1][i][1:], "a plain directory", times[0][i][1:], job.target)
		b.asFast(name+": "+job.what+", in a pool", times[2][i][1:], "a plain directory", times[0][i][1:], 0.8)
	}
}

func imageCache(b *bench, name string) {
	im, size := b.images(), b.bytes(512*mib)
	defer im.end()
	for _, class := range []string{plainClass, poolClass} {
		_, dir := im.hold(class, size)
		path := writeData(dir, size)
		evict(path)
		file := must(os.Open(path))
		must(io.Copy(io.Discard, file))
		check(file.Close())
		var total int64
		for _, layer := range layers(path) {
			total += cachedBytes(layer)
		}
		ratio := float64(total) / float64(size)
		b.row(name+", "+class, fmt.Sprint(total/mib, " MiB"), fmt.Sprint("the data: ", size/mib, " MiB"), fmt.Sprintf("%.2f ×", ratio), "at most 1.1 ×", ratio <= 1.1)
	}
}

// layers returns a file, the image that it is in, and so on down to a disk that is no loop device.
func layers(path string) []string {
	var stat unix.Stat_t
	check(unix.Stat(path, &stat))
	image, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if os.IsNotExist(err) {
		return []string{path}
	}
	check(err)
	return append([]string{path}, layers(strings.TrimSuffix(string(image), "\n"))...)
}

// evict takes a file out of the page cache in every layer, and leaves the rest of the machine's cache alone.
func evict(path string) {
	for _, layer := range layers(path) {
		file := must(os.Open(layer))
		check(file.Sync())
		check(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
		check(file.Close())
	}
}
