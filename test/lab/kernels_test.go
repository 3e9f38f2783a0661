//go:build lab && linux

package lab_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/test/lab"
)

// onEachKernel runs f in the subtests "6.1" and "5.10", each with a guest of its own.
func onEachKernel(t *testing.T, config lab.Config, f func(*testing.T, *lab.Guest)) {
	for _, kernel := range []struct {
		version string
		lab.Kernel
	}{{"6.1", lab.Linux61}, {"5.10", lab.Linux510}} {
		t.Run(kernel.version, func(t *testing.T) {
			config.Kernel = kernel.Kernel
			g := lab.Boot(t, config)
			require.Contains(t, g.Must("uname -r"), kernel.version+".0-")
			f(t, g)
		})
	}
}

// leftOut are the tests that have no business in a guest.
var leftOut = []string{
	// It never meets the kernel, and takes long under emulation.
	"^TestModel",
	// It grows an ext4 from 1 MiB to 512 GiB, which takes many minutes under emulation.
	"^TestGrowthStopsWhereTheFilesystemCannotFollow$",
	// It never meets the kernel, and gives a call 100 ms, which a handshake outlasts under emulation.
	"^TestACopyOutlastsTheStepTimeout",
	// TestNFS runs this one.
	"^TestConformanceOnAServer$",
	// It ID-maps a tmpfs, which needs Linux 6.3.
	"^TestIDMap$",
	// These need statmount, of Linux 6.8.
	"DoesNotReadTheMountTable$", "AndReadsNoTable$", "^TestLifecyclesBesideManyChurningMounts$",
}

// beyond510 need mount_setattr and ID maps, of Linux 5.12, and the file attributes that tmpfs has since 6.0.
var beyond510 = []string{"^TestReadOnlyBindIsNeverWritable$", "AndAnIDMapLast", "AndIDMapChange", "^TestSetGroupReportsAnImmutableFile$"}

func TestPackages(t *testing.T) {
	onEachKernel(t, lab.Config{}, func(t *testing.T, g *lab.Guest) {
		skip := leftOut
		if path.Base(t.Name()) == "5.10" {
			skip = slices.Concat(leftOut, beyond510)
		}
		for _, pkg := range []string{
			"mount", "mount/mounttest",
			"volume/emptydir", "volume/hostpath", "volume/local", "volume/nfs", "volume/image",
			"manager/internal/kernel", "manager/internal/view", "manager",
		} {
			t.Run(path.Base(pkg), func(t *testing.T) {
				// The subtests on the fake come last: that pattern matches every test in part, which ends the search.
				g.For(t).Test(lab.GoTest{Package: pkg, Skip: strings.Join(skip, "|") + "|/^fake$"})
			})
		}
	})
}
