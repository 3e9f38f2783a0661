package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func classFile(name string) string {
	return fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: volkit/image}\n", name)
}

func (r *rig) awaitClass(name string) {
	r.Helper()
	r.until("class "+name, func() bool { return r.run("classes", name).status == 0 })
}

func (r *rig) awaitLog(p *process, text string) {
	r.Helper()
	r.until(text, func() bool { return strings.Contains(p.stderr.String(), text) })
}

// relink points a symlink elsewhere in one step.
func (r *rig) relink(target, name string) {
	require.NoError(r, os.Symlink(target, filepath.Join(r.dir, "next")))
	require.NoError(r, os.Rename(filepath.Join(r.dir, "next"), filepath.Join(r.dir, name)))
}

func TestAgentFollowsItsFiles(t *testing.T) {
	for name, c := range map[string]struct {
		flag string
		put  func(r *rig, class string)
	}{
		"in place": {"a.yaml", func(r *rig, class string) { r.write("a.yaml", classFile(class)) }},
		"by rename": {"etc/a.yaml", func(r *rig, class string) {
			r.write("etc/.swap", classFile(class))
			require.NoError(r, os.Rename(filepath.Join(r.dir, "etc/.swap"), filepath.Join(r.dir, "etc/a.yaml")))
		}},
		"in a folder that is made anew": {"etc", func(r *rig, class string) {
			require.NoError(r, os.RemoveAll(filepath.Join(r.dir, "etc")))
			r.write("etc/"+class+".yaml", classFile(class))
		}},
		"behind a symlinked folder": {"etc/a.yaml", func(r *rig, class string) {
			r.write(class+"/a.yaml", classFile(class))
			r.relink(class, "etc")
		}},
		"behind a symlink in a folder": {"etc", func(r *rig, class string) {
			r.write("etc/.keep", "")
			r.write("elsewhere/a.yaml", classFile(class))
			_ = os.Symlink("../elsewhere/a.yaml", filepath.Join(r.dir, "etc/a.yaml"))
		}},
		"as kubelet does": {"etc/a.yaml", func(r *rig, class string) {
			r.write("etc/.."+class+"/a.yaml", classFile(class))
			r.relink(".."+class, "etc/..data")
			_ = os.Symlink("..data/a.yaml", filepath.Join(r.dir, "etc/a.yaml"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := plainRig(t)
			c.put(r, "one")
			r.serve("agent", "-f", c.flag)
			for _, class := range []string{"two", "three"} {
				c.put(r, class)
				r.awaitClass(class)
			}
			assert.Equal(t, 1, r.run("classes", "one").status)
		})
	}
}

func TestAgentKeepsItsLastGoodFiles(t *testing.T) {
	r := plainRig(t)
	r.write("a.yaml", classFile("one"))
	agent := r.serve("agent", "-f", "a.yaml")
	r.write("a.yaml", classFile("two")+"---\nkind: [")
	r.awaitLog(agent, "keeping the last good")
	r.ok("classes", "one")
	assert.Equal(t, 1, r.run("classes", "two").status)
	assert.Regexp(t, `files +problem .*a\.yaml`, r.run("doctor").stdout)

	r.write("a.yaml", classFile("two"))
	r.awaitClass("two")
	assert.NotRegexp(t, `files +problem`, r.run("doctor").stdout)
}

func TestHangUpReloadsAndKeepsStandardInput(t *testing.T) {
	for _, action := range []string{"default", "ignore"} {
		t.Run(action, func(t *testing.T) {
			r := plainRig(t)
			r.write("etc/a.yaml", classFile("one"))
			// No event tells of a write through another hard link.
			r.write("other/.keep", "")
			require.NoError(t, os.Link(filepath.Join(r.dir, "etc/a.yaml"), filepath.Join(r.dir, "other/a.yaml")))
			agent := r.command("agent", "-f", "etc/a.yaml", "-f", "-").withHangUp(action)
			agent.Stdin = strings.NewReader(classFile("piped"))
			r.awaitLog(agent.start(), "serving")
			for _, class := range []string{"two", "three"} {
				r.write("other/a.yaml", classFile(class))
				agent.signal(syscall.SIGHUP)
				r.awaitClass(class)
			}
			r.ok("classes", "piped")
			assert.Zero(t, agent.signal(syscall.SIGTERM).wait().status)
		})
	}
}

const lockedVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: locked}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 16Mi}
  csi: {driver: csitest.volkit.dev, volumeHandle: disk-1, nodePublishSecretRef: {name: key, namespace: default}}
`

func secretFile(value string) string {
	return "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {token: " + value + "}}"
}

func TestASecretThatTheAgentLacks(t *testing.T) {
	r := kernelRig(t)
	d, _ := r.driver()
	d.RequireSecret("NodePublishVolume", map[string]string{"token": "s3cret"})
	r.write("etc/pv.yaml", lockedVolume)
	r.write("key.yaml", secretFile("s3cret"))
	agent := r.serve("agent", "-f", "etc", "--csi", d.Endpoint(), "--interval", "1h")
	acquire := []string{"acquire", "db", "locked", "-f", "key.yaml"}
	res := r.run(acquire...)
	require.Zero(t, res.status, res.stderr)
	assert.Regexp(t, `warning: .*default/key.*agent`, res.stderr)
	assert.Regexp(t, `secrets +warning .*default/key`, r.run("doctor", "-f", "key.yaml").stdout)

	r.write("etc/key.yaml", secretFile("stale"))
	r.awaitLog(agent, "reloaded")
	assert.Contains(t, r.run(acquire...).stderr, "differs")

	path := strings.TrimSpace(res.stdout)
	require.NoError(t, syscall.Unmount(path, 0))
	r.write("etc/key.yaml", secretFile("s3cret"))
	r.until("the repair", func() bool { return r.mounted(path) })
	assert.Empty(t, r.run(acquire...).stderr)
	assert.NotContains(t, r.run("doctor").stdout, "default/key")
	assert.NotContains(t, agent.stderr.String()+res.stderr, "s3cret")
}
