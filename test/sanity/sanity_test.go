// Package sanity runs csi-sanity, the Kubernetes project's conformance suite, against volkit's
// CSI drivers. It is a module of its own so that the library does not depend on the suite.
package sanity

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// driver is a driver to run the suite against, once for each kind of access.
type driver struct {
	name string
	// machine gives the machine that it runs on, or skips.
	machine func(testing.TB) mounttest.Machine
	// start serves it until the test ends, and puts its address and settings in cfg.
	start func(t *testing.T, m mounttest.Machine, cfg *sanity.TestConfig)
	// lacks holds the suite's reason for each skip that is due to a capability not advertised.
	lacks []string
}

var drivers = []driver{
	{"csitest on the fake", func(t testing.TB) mounttest.Machine { return mounttest.New(t) }, startCSITest, csitestLacks},
	{"csitest on the kernel", kernelWithDevices, startCSITest, csitestLacks},
	{"image", kernelWithDevices, startImage(csiserve.Config{}, nil), imageLacks},
	{"image in a pool", kernelWithDevices, startImage(csiserve.Config{}, map[string]string{"poolSize": "2Gi"}), imageLacks},
	{"image, reserved", kernelWithDevices, startImage(csiserve.Config{}, map[string]string{"reserve": "true"}), imageLacks},
	{"image on one node", kernelWithDevices, startImage(csiserve.Config{NodeLocal: true, AttachOnStage: true}, nil), imageLacksOnNode},
}

var csitestLacks = []string{
	"ControllerGetVolumeHealth not supported",
	"ControllerListVolumeHealth not supported",
	"GetSnapshot not supported",
	"NodeGetStorageHealth not supported",
	"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported",
}

func startCSITest(t *testing.T, m mounttest.Machine, cfg *sanity.TestConfig) {
	full := csitest.Full()
	full.Mounter, full.MaxVolumes, full.AttachLimit, full.MutableKeys = m, 3, 3, []string{"iops"}
	d, err := csitest.Start(full) // not New: the suite breaks the caller's duties on purpose
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.Empty(t, d.Volumes())
		assert.Empty(t, d.Snapshots())
		assert.NoError(t, d.Close())
	})
	cfg.Address = d.Endpoint()
	cfg.TestNodeVolumeAttachLimit = true
	cfg.TestVolumeMutableParameters = map[string]string{"iops": "100"}
	cfg.TestVolumeSize, cfg.TestVolumeExpandSize = 1<<20, 2<<20
}

func kernelWithDevices(t testing.TB) mounttest.Machine {
	m := mounttest.Kernel(t)
	if _, err := m.NewDevice(1<<20, false); err != nil {
		mounttest.Skip(t, err.Error())
	}
	return m
}

// Ginkgo runs once in a process, so every driver's suite is part of this one test.
func TestSanity(t *testing.T) {
	lacks := map[string][]string{}
	for _, d := range drivers {
		usable := false
		t.Run(d.name+" can start", func(t *testing.T) { d.machine(t); usable = true })
		if !usable {
			continue
		}
		for _, access := range []string{"mount", "block"} {
			m, cfg := d.machine(t), sanity.NewTestConfig()
			cfg.TargetPath, cfg.StagingPath = filepath.Join(m.Dir(), "targets"), filepath.Join(m.Dir(), "staging")
			cfg.TestVolumeAccessType = access
			d.start(t, m, &cfg)
			name := fmt.Sprintf("%s, %s", d.name, access)
			lacks[name] = d.lacks
			ginkgo.Describe(name, func() { t.Cleanup(sanity.GinkgoTest(&cfg).Finalize) })
		}
	}

	var report ginkgo.Report
	ginkgo.ReportAfterSuite("results", func(r ginkgo.Report) { report = r })
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	passed, skipped := map[string]int{}, map[string][]string{}
	for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
		switch name := spec.ContainerHierarchyTexts[0]; spec.State {
		case types.SpecStatePassed:
			passed[name]++
		case types.SpecStateSkipped:
			skipped[name] = append(skipped[name], spec.Failure.Message)
		}
	}
	for name, want := range lacks {
		t.Logf("%s: %d passed, %d skipped", name, passed[name], len(skipped[name]))
		assert.Positive(t, passed[name], name)
		slices.Sort(skipped[name])
		assert.ElementsMatch(t, want, slices.Compact(skipped[name]), "%s: only what is not advertised may be skipped", name)
	}
}
