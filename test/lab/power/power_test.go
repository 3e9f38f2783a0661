//go:build lab && linux

package power

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab"
)

var (
	cuts   = flag.Int("cuts", 4, "how many times to cut the power; each 20 cover every operation, with and without the agent")
	seed   = flag.Uint64("seed", 1, "the seed of the operations and of the instants")
	kernel = flag.String("kernel", string(lab.Linux61), "the Debian release whose kernel the guests run: bookworm or bullseye")
)

const (
	ordersEnv   = "VOLKIT_POWER_ORDERS"
	journalFile = "journal"
)

func TestPowerCuts(t *testing.T) {
	plan := makePlan(*cuts, *seed)
	results := &tally{fell: map[place]int{}}
	t.Cleanup(func() { t.Logf("seed %d\n%s", *seed, results) })
	// A root on xfs copies by reflink, and one on ext4 byte by byte.
	for rootFS, share := range map[string][]orders{"ext4": plan[:len(plan)/2], "xfs": plan[len(plan)/2:]} {
		t.Run(rootFS, func(t *testing.T) {
			t.Parallel()
			g := lab.Boot(t, lab.Config{Kernel: lab.Kernel(*kernel), Disks: []int64{32 << 30}})
			program := g.BuildTest("test/lab/power")
			g.Must("mkfs." + rootFS + " -q /dev/vdb; mkdir /srv/disk; sync")
			script := func(o orders) string {
				text, err := json.Marshal(o)
				require.NoError(t, err)
				return fmt.Sprintf("mount -t %s /dev/vdb /srv/disk; %s=%s %s -test.run=TestOneBoot 2>&1", rootFS, ordersEnv, lab.Quote(string(text)), program)
			}
			for i, o := range share {
				fell := runUntilCut(t, g, script(o))
				g.Start()
				t.Logf("cut %d, %s: %+v", i+1, o.Provision, fell)
				results.add(fell)
			}
			g.Must(script(orders{Agent: true}))
		})
	}
}

// TestOneBoot is the guest's part of TestPowerCuts.
func TestOneBoot(t *testing.T) {
	text := os.Getenv(ordersEnv)
	if text == "" {
		t.Skip("TestPowerCuts runs this in a guest")
	}
	var o orders
	require.NoError(t, json.Unmarshal([]byte(text), &o))
	runBoot(t, "/srv/disk/volkit", filepath.Join("/share", journalFile), o)
}

// makePlan deals from shuffled decks, each of which has every operation with the agent and without.
// The provisions take turns.
func makePlan(count int, seed uint64) []orders {
	random := rand.New(rand.NewPCG(seed, 0))
	var plan []orders
	for len(plan) < count {
		for _, card := range random.Perm(2 * len(operations)) {
			plan = append(plan, orders{Seed: random.Uint64(), CutIn: operations[card/2], Agent: card%2 == 1, Provision: provisions[(len(plan)+1)%len(provisions)]})
		}
	}
	return plan[:count]
}

// place is where a cut fell.
type place struct {
	op    operation
	agent bool
	// after says that the operation had just been acknowledged.
	after bool
}

// runUntilCut cuts the power when the script asks for it. The script ends before that only if a check has failed.
func runUntilCut(t *testing.T, g *lab.Guest, script string) place {
	journal := filepath.Join(g.Share(), journalFile)
	before, err := readJournal(journal)
	require.NoError(t, err)
	ended := make(chan string, 1)
	go func() {
		result, err := g.Try(script)
		ended <- fmt.Sprint(result.Stdout, result.Stderr, err)
	}()

	var size int64
	var cutAfter time.Duration
	timeout := time.After(10 * time.Minute)
	for cutAfter == 0 {
		select {
		case output := <-ended:
			t.Fatalf("the guest gave up after %+v:\n%s", before[max(0, len(before)-2):], output)
		case <-timeout:
			t.Fatal("the guest hangs")
		case <-time.After(2 * time.Millisecond):
		}
		info, err := os.Stat(journal)
		if err != nil || info.Size() == size {
			continue
		}
		size = info.Size()
		entries, err := readJournal(journal)
		require.NoError(t, err)
		for _, e := range entries[len(before):] {
			cutAfter = max(cutAfter, e.CutAfter)
		}
	}
	select {
	case output := <-ended:
		t.Fatalf("the last step failed:\n%s", output)
	case <-time.After(cutAfter):
	}
	g.PowerCut()
	<-ended

	entries, err := readJournal(journal)
	require.NoError(t, err)
	last := entries[len(entries)-1]
	return place{op: last.Step.Op, agent: last.Agent, after: last.Event == acknowledged}
}

// tally counts the cuts by where they fell.
type tally struct {
	mu   sync.Mutex
	fell map[place]int
}

func (y *tally) add(p place) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.fell[p]++
}

func (y *tally) String() string {
	var table strings.Builder
	table.WriteString("| Operation | During, alone | During, agent | Just after, alone | Just after, agent |\n")
	for _, op := range operations {
		fmt.Fprintf(&table, "| %s |", op)
		for _, p := range []place{{op, false, false}, {op, true, false}, {op, false, true}, {op, true, true}} {
			fmt.Fprintf(&table, " %d |", y.fell[p])
		}
		table.WriteString("\n")
	}
	return table.String()
}
