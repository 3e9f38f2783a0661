package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volkit/volkit/mount/mounttest"
)

// bench is the driver, and the scratch directory that all rivals share.
type bench struct {
	options
	out     io.Writer
	scratch string
	socket  string
	conn    *grpc.ClientConn
	close   func()
	serial  atomic.Int64
}

func newBench(o options, out io.Writer) *bench {
	b := &bench{options: o, out: out, scratch: must(os.MkdirTemp(o.dir, "vb"))}
	b.socket = filepath.Join(b.scratch, "csi.sock")
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), driverEnv+"="+b.scratch), os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	must(bufio.NewReader(stdout).ReadString('\n'))
	b.conn = must(grpc.NewClient("unix://"+b.socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	b.close = func() {
		check(errors.Join(b.conn.Close(), stdin.Close(), cmd.Wait(), must(mounttest.KernelAt(b.scratch)).Reboot()))
		check(os.RemoveAll(b.scratch))
	}
	return b
}

// count is n, or less in a shrunk run.
func (b *bench) count(n int) int { return max(n/b.shrink, 1) }

func (b *bench) fresh() string {
	return filepath.Join(b.scratch, strconv.FormatInt(b.serial.Add(1), 10))
}

func (b *bench) handles(m mode, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = string(m) + strconv.FormatInt(b.serial.Add(1), 10)
	}
	return all
}

// counted returns how many stages, and how many calls in all, the driver gets during f.
func (b *bench) counted(f func()) (stages, calls int) {
	read := func() (stages, calls int) {
		counts := must(pb.NewIdentityClient(b.conn).GetPluginInfo(context.Background(), &pb.GetPluginInfoRequest{})).GetManifest()
		return must(strconv.Atoi(counts["stages"])), must(strconv.Atoi(counts["calls"]))
	}
	stagesBefore, callsBefore := read()
	f()
	stages, calls = read()
	return stages - stagesBefore, calls - callsBefore
}

// timed measures f, and makes sure that the driver got the calls that the work takes, no more and no fewer.
func (b *bench) timed(wantCalls int, f func()) (took time.Duration) {
	_, calls := b.counted(func() {
		start := time.Now()
		f()
		took = time.Since(start)
	})
	if calls != wantCalls {
		check(fmt.Errorf("the driver got %d calls, and the work takes %d", calls, wantCalls))
	}
	return took
}

// settle keeps one rival from paying for another's garbage and dirty pages.
func (b *bench) settle() {
	runtime.GC()
	dir := must(os.Open(b.scratch))
	check(errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()))
}

// atOnce runs f on each item, width at a time.
func atOnce[T any](width int, items []T, f func(T) error) {
	var next atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, width)
	for w := range width {
		wg.Go(func() {
			for i := next.Add(1); i <= int64(len(items)) && errs[w] == nil; i = next.Add(1) {
				errs[w] = f(items[i-1])
			}
		})
	}
	wg.Wait()
	check(errors.Join(errs...))
}

type sample []time.Duration

// inTurns runs the rivals one after another, starting each round with the next, and drops a round of warming up.
func inTurns(rounds int, rivals ...func() time.Duration) []sample {
	samples := make([]sample, len(rivals))
	for round := range rounds + 1 {
		for turn := range rivals {
			i := (round + turn) % len(rivals)
			if took := rivals[i](); round > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	return samples
}

func (s sample) quartile(q int) time.Duration { return slices.Sorted(slices.Values(s))[(len(s)-1)*q/4] }
func (s sample) median() float64              { return float64(s.quartile(2)) }

func (s sample) String() string {
	unit, name := 1.0, "ns"
	for _, larger := range []string{"µs", "ms", "s"} {
		if s.median() >= 1000*unit {
			unit, name = 1000*unit, larger
		}
	}
	return fmt.Sprintf("%.4g %s (%.4g–%.4g)", s.median()/unit, name, float64(s.quartile(1))/unit, float64(s.quartile(3))/unit)
}

func (b *bench) row(work, ours, theirs, ratio, target string, met bool) {
	verdict := map[bool]string{true: "met", false: "missed"}[met]
	if target == "" {
		verdict = ""
	}
	fmt.Fprintf(b.out, "| %s | %s | %s | %s | %s | %s |\n", work, ours, theirs, ratio, target, verdict)
}

func (b *bench) atMost(work string, ours sample, rival string, theirs sample, limit float64) {
	ratio := ours.median() / theirs.median()
	b.row(work, ours.String(), rival+": "+theirs.String(), fmt.Sprintf("%.2f ×", ratio), fmt.Sprintf("at most %g ×", limit), ratio <= limit)
}

func (b *bench) faster(work string, ours sample, rival string, theirs sample, least float64) {
	ratio := theirs.median() / ours.median()
	b.row(work, ours.String(), rival+": "+theirs.String(), fmt.Sprintf("%.1f × as fast", ratio), fmt.Sprintf("at least %g ×", least), ratio >= least)
}

// beside is a row with no target.
func (b *bench) beside(work string, ours sample, rival string, theirs sample) {
	b.row(work, ours.String(), rival+": "+theirs.String(), fmt.Sprintf("%.2f ×", ours.median()/theirs.median()), "", true)
}

// asFast is faster for a target near 1.
func (b *bench) asFast(work string, ours sample, rival string, theirs sample, least float64) {
	ratio := theirs.median() / ours.median()
	b.row(work, ours.String(), rival+": "+theirs.String(), fmt.Sprintf("%.2f × as fast", ratio), fmt.Sprintf("at least %g ×", least), ratio >= least)
}
