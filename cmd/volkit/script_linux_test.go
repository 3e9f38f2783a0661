package main

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/mount/mounttest"
)

// step is a command line, its exit status, and a pattern for its stdout followed by its stderr.
type step struct {
	line   string
	status int
	want   string
}

const onlyPath = `^DIR/root/volumes/HEX/HEX\n$`

var imageScript = []step{
	{"status", 0, `^No volume is in use.\n$`},
	{"status -o json", 0, `"volumes": \[\]`},
	{"classes", 0, `^FEATURE +image \(default\)\ncreate +yes\n`},
	{"classes image", 0, `\nReadWriteMany +no +an image is a file`},
	{"classes imag", 1, `did you mean "image"`},
	{"can image snapshot", 0, `^yes`},
	{"can image ReadWriteMany", 1, `^no: `},
	{"can image ReadWriteMany -o json", 1, `"answer": "no"`},
	{"can image snapshto", 2, `did you mean "snapshot"`},
	{"create data --size 16Mi", 0, `^volume data created: 16Mi, class image\n$`},
	{"create data --size 16Mi", 0, `^volume data created`},
	{"-o json create data --size 16Mi", 0, `"size": 16777216`},
	{"create data --size 16Mi --block", 1, `conflict`},
	{"create other --size 16Mi --class imge", 1, `did you mean "image"`},
	{"create other --size 16Mi --access-mode ReadWriteMany", 1, `ReadWriteMany`},
	{"expand data --size 32Mi", 0, `^volume data has 32Mi`},
	{"expand data --size 32Mi -o json", 0, `33554432`},
	{"expand data --size 1Mi", 1, `never shrinks`},
	{"acquire web dta", 1, `did you mean "data"`},
	{"acquire w\xff data", 1, `UTF-8`},
	{"acquire web data", 0, onlyPath},
	{"acquire web data", 0, onlyPath},
	{"acquire web data --as logs --sub-path var/log --fs-group 7", 0, `^DIR/root/\S+\n$`},
	{"acquire backup data --read-only -o json", 0, `"readOnly": true`},
	{"acquire thief data --sub-path ../..", 1, `\.\.`},
	{"status", 0, `\ndata +volkit/image +\S+ of \S+ +backup/data \(ro\) +ready +DIR/`},
	{"doctor", 0, `\nstate +ok `},
	{"doctor -o json", 0, `"check": "privileges"`},
	{"delete data", 1, `release it first`},
	{"snapshot create data nightly", 0, `^snapshot nightly created\n$`},
	{"snapshot create data nightly -o json", 0, `"kind": "snapshot"`},
	{"create copy --from-snapshot nightyl", 1, `did you mean "nightly"`},
	{"create copy --from-snapshot nightly", 0, `^volume copy created: 32Mi`},
	{"release wbe", 0, `did you mean "web"`},
	{"release web logs", 0, `^holder web/logs released\n$`},
	{"release web logs", 0, `there is no holder`},
	{"reconcile", 0, `^nothing to do\n$`},
	{"reconcile -o json", 0, `^\{`},
	{"prune --keep db,web", 0, `^holder backup/data released\n$`},
	{"prune --all -o json", 0, `"workload": "web"`},
	{"prune --all", 0, `^nothing to do\n$`},
	{"create twin --from-volume data", 0, `^volume twin created: 32Mi`},
	{"snapshot delete nightly", 0, `^snapshot nightly deleted\n$`},
	{"snapshot delete nightly -o json", 0, `"existed": false`},
	{"delete copy -o json", 0, `"existed": true`},
	{"delete twin", 0, `^volume twin deleted\n$`},
	{"delete data", 0, `^volume data deleted\n$`},
	{"delete data", 0, `there is no volume data`},
	{"verify image --size 16Mi", 0, `\nread-only +yes +yes +ok\n`},
	{"status", 0, `^No volume is in use.\n$`},
}

var driverScript = []step{
	{"--csi CSI -f m.yaml classes", 0, `^FEATURE +fast +fixed +orphan\ncreate +yes +yes +unknown\n`},
	{"classes fixed --csi CSI -f m.yaml -o json", 0, `allowVolumeExpansion`},
	{"--csi CSI can fast expand -f .", 0, `^yes`},
	{"--csi CSI can fixed expand -f -", 1, `^no: `},
	{"-f m.yaml can orphan create", 3, `^unknown: `},
	{"-f m.yaml can fast create", 3, `^unknown: `}, // a question is not remembered
	{"-f absent.yaml classes", 1, `absent.yaml`},
	{"--csi absent.sock classes", 0, `volkit: nothing answers at unix://DIR/absent.sock`},
	{"--csi absent.sock -f m.yaml acquire db pv-1", 1, `absent.sock`},
	{"--csi CSI -f m.yaml acquire db pv1", 1, `did you mean "pv-1"`},
	{"--csi CSI -f m.yaml acquire db pv-1 --as data", 0, onlyPath},
	{"acquire cache claim -f -", 0, onlyPath}, // the endpoint is remembered
	{"acquire db pv-1", 1, `give the file`},   // the files are not
	{"-f m.yaml can fast create", 0, `^yes`},
	{"-f m.yaml delete pv-1", 1, `not created here`},
	{"release db -o json", 0, `"existed": true`},
	{"release cache claim", 0, `^holder cache/claim released\n$`},
	{"-f m.yaml create small --class fixed --size 16Mi", 0, `^volume small created`},
	{"-f m.yaml expand small --size 32Mi", 1, `allowVolumeExpansion`},
	{"-f m.yaml snapshot create small s --class snaps", 0, `^snapshot s created`},
	{"snapshot delete s", 0, `deleted`},
	{"delete small", 0, `deleted`},
	{"-f m.yaml verify fast --size 16Mi -o json", 0, `"observed": "yes"`},
	{"-f m.yaml verify orphan", 1, `cannot make scratch volumes`},
	{"status", 0, `^No volume is in use.\n$`},
}

// These differ between any two runs.
var (
	random  = regexp.MustCompile(`[0-9a-f]{32}`)
	created = regexp.MustCompile(`"created": "\d{4}-[^"]+"`)
)

func (r *rig) play(script []step) (results []result) {
	d, _ := r.driver()
	for _, s := range script {
		p := r.command(strings.Fields(strings.ReplaceAll(s.line, "CSI", d.Endpoint()))...)
		p.Stdin = strings.NewReader(manifests)
		res := p.start().wait()
		for _, text := range []*string{&res.stdout, &res.stderr} {
			*text = random.ReplaceAllString(strings.ReplaceAll(*text, r.dir, "DIR"), "HEX")
			*text = created.ReplaceAllString(*text, `"created": "TIME"`)
		}
		assert.Equal(r, s.status, res.status, "%s: %s%s", s.line, res.stdout, res.stderr)
		assert.Regexp(r, s.want, res.stdout+res.stderr, s.line)
		if strings.Contains(s.line, "-o json") {
			assert.True(r, json.Valid([]byte(res.stdout)), "%s: %s", s.line, res.stdout)
		}
		if res.status != 0 && res.stderr != "" {
			assert.Empty(r, res.stdout, s.line)
		}
		results = append(results, res)
	}
	assert.False(r, r.mounted(r.root))
	assert.Empty(r, mounttest.Loops(r.root))
	assert.Len(r, d.Volumes(), 1)
	assert.Empty(r, d.Snapshots())
	return results
}

func TestSameWithAndWithoutTheAgent(t *testing.T) {
	t.Parallel()
	for name, script := range map[string][]step{"image": imageScript, "driver": driverScript} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alone := newRig(t, mounttest.KernelWithDisks(t)).play(script)
			r := newRig(t, mounttest.KernelWithDisks(t))
			r.serve("agent")
			for i, res := range r.play(script) {
				assert.Equal(t, alone[i], res, script[i].line)
			}
		})
	}
}
