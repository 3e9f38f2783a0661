package volumetest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

const (
	stepTimeout = 2 * time.Minute
	minSecret   = 6
)

// rig is the setting of one check: a machine, a plugin, and the way to fail.
type rig struct {
	t   *testing.T
	ctx context.Context
	cfg Config
	// patience is how long a plugin may take to notice that its context has ended.
	patience time.Duration
	fatal    func(report string) // does not return
	skipped  func(why string)    // does not return

	m       mounttest.Machine // the suite's own view, free of faults
	faulty  *faulty           // the plugin's view
	host    volume.VolumeHost
	log     logBuffer
	secrets []string // each as it may be spelt in text
	plugin  volume.VolumePlugin

	rule     rule
	scene    string   // what led up to now, for the report
	baseline []string // the mounts that are no step's work
	paths    int
	tempRoot string // the parent of the test's temporary directories, once it is needed

	holders     []*holder
	owed        []step // the deletions of what the check created
	cancelFirst bool   // each storage step is first taken with a context that has ended
}

func newRig(t *testing.T, cfg Config, patience time.Duration, fatal func(string)) *rig {
	r := &rig{t: t, ctx: t.Context(), cfg: cfg, patience: patience, fatal: fatal}
	r.skipped = func(why string) { t.Skip(why) }
	if cfg.Machine == nil {
		r.m = mounttest.New(t)
	} else {
		r.m = cfg.Machine(t)
	}
	if cfg.Secret == nil {
		r.cfg.Secret = volume.Secret{"password": "volumetest-5ecret-7d41c9"}
	}
	for _, value := range r.cfg.Secret {
		if len(value) >= minSecret {
			var logged strings.Builder
			enc := json.NewEncoder(&logged)
			enc.SetEscapeHTML(false)
			_ = enc.Encode(value) // a string always encodes
			quoted := strconv.Quote(value)
			r.secrets = append(r.secrets, value, quoted[1:len(quoted)-1], logged.String()[1:logged.Len()-2])
		}
	}
	r.faulty = &faulty{Machine: r.m}
	r.host = hostOn(r.faulty, zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&r.log), zap.DebugLevel)))
	return r
}

// start replaces the plugin with a new instance.
func (r *rig) start() {
	r.stop()
	r.plugin = r.cfg.New(r.t, r.faulty)
	name := r.plugin.GetPluginName()
	r.must("Init", r.plugin.Init(r.host))
	if now := r.plugin.GetPluginName(); name == "" || now != name {
		r.broke(ruleIdentity, "the name is %q before Init and %q after it", name, now)
	}
}

func (r *rig) stop() {
	if c, ok := r.plugin.(io.Closer); ok {
		r.plugin = nil
		r.must("Close", c.Close())
	}
}

// broke ends the check with a report.
func (r *rig) broke(rule rule, format string, args ...any) {
	what := fmt.Sprintf(format, args...)
	if r.scene != "" {
		what = r.scene + ": " + what
	}
	report := fmt.Sprintf("broken rule %q: %s\nwhat happened: %s\nhow to mend it: %s", rule.name, rule.duty, what, rule.mend)
	if excuse := r.excuse(rule, what); excuse != "" {
		report = excuse
	}
	if lines := strings.SplitAfter(r.log.String(), "\n"); len(lines) > 1 {
		report += "\nthe end of the plugin's log:\n" + strings.Join(lines[max(0, len(lines)-11):], "")
	}
	for _, secret := range r.secrets {
		report = strings.ReplaceAll(report, secret, "[the secret]")
	}
	r.abandon()
	if c, ok := r.plugin.(io.Closer); ok {
		_ = c.Close() // the report matters more
	}
	r.fatal(report)
}

// failf ends the check, for breaking its own rule.
func (r *rig) failf(format string, args ...any) { r.broke(r.rule, format, args...) }

// must ends the check if a call to the plugin failed.
func (r *rig) must(method string, err error) {
	r.keepsSecrets(method, err)
	if err != nil {
		r.failf("%s failed: %v", method, err)
	}
}

// sure ends the check if the suite's own work failed.
func (r *rig) sure(err error) {
	if err != nil {
		r.fatal(fmt.Sprintf("the suite cannot go on: %v", err))
	}
}

func (r *rig) keepsSecrets(who string, err error) {
	leaks := func(text string) bool {
		return slices.ContainsFunc(r.secrets, func(s string) bool { return strings.Contains(text, s) })
	}
	if err != nil && leaks(fmt.Sprintf("%v %+v", err, err)) {
		r.broke(ruleSecrecy, "%s returned the error %+v", who, err)
	}
	if leaks(r.log.unread()) {
		r.broke(ruleSecrecy, "%s logged a secret", who)
	}
}

func (r *rig) inspect(path string) mount.Info {
	info, err := r.m.Inspect(r.ctx, path)
	r.sure(err)
	return info
}

// mounts returns a path for each layer on the machine.
func (r *rig) mounts() (paths []string) {
	entries, err := r.m.List(r.ctx, r.m.Dir())
	r.sure(err)
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	slices.Sort(paths)
	return paths
}

// mountsSince returns the layers that are not in an earlier result of mounts.
func (r *rig) mountsSince(before []string) []string {
	now := r.mounts()
	for _, path := range before {
		if i := slices.Index(now, path); i >= 0 {
			now = slices.Delete(now, i, i+1)
		}
	}
	return now
}

func (r *rig) nothingLeft() {
	if left := r.mountsSince(r.baseline); len(left) > 0 {
		r.broke(ruleCleanUp, "every step was undone, and these are still mounted: %q", left)
	}
}

type logBuffer struct {
	mu   sync.Mutex
	buf  bytes.Buffer
	read int
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func (b *logBuffer) unread() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := string(b.buf.Bytes()[b.read:])
	b.read = b.buf.Len()
	return text
}
