//go:build engines && linux

package engines

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// importDriver makes an image of our own command, and of the programs with which it makes an ext4.
const importDriver = `
mkdir -p driver/tmp driver/sbin driver/etc
cp volkit driver/
for program in mkfs.ext4 debugfs blkid mount; do
	cp -L "$(command -v $program)" driver/sbin/
	ldd "$(command -v $program)" | grep -o '/[^ ]*' | xargs cp -L --parents -t driver
done
tar -C driver -cf driver.tar .
case $(type engine) in *podman*) policy="--signature-policy policy.json";; esac
engine import $policy --change 'ENTRYPOINT ["/volkit"]' --change 'ENV PATH=/sbin' driver.tar localhost/driver
`

func TestADriverFromItsImage(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.sh(importDriver + `echo 'TOKEN="hunter 2"' >env`)
		line := r.sh("volkit drivers add boxed --env-file env --image localhost/driver -- --root {state} driver image --name boxed.volkit --endpoint {endpoint}")
		require.NoError(r, r.host.Daemon("boxed", line, "volkit can boxed create"))
		path := r.sh("volkit create data --size 16Mi --class boxed >/dev/null; volkit acquire web data")
		assert.Equal(r, "ext4", r.sh("echo kept >"+path+"/file; findmnt -no FSTYPE "+path), "its mounts reach the host")
		assert.Contains(r, r.sh("engine inspect $(engine ps -q)"), `"TOKEN=hunter 2"`)
		assert.NotContains(r, r.sh("cat /proc/$(cat /run/boxed.pid)/cmdline boxed.log"), "hunter")

		old := r.sh("engine ps -q")
		r.kill("boxed") // which leaves the container
		require.NoError(r, r.host.Daemon("boxed", line, "test $("+r.engine+" ps -q) != "+old+"; volkit can boxed create"))
		assert.Equal(r, "kept", r.sh("volkit release web >/dev/null; volkit run data -- cat file"))
		r.sh("volkit delete data; volkit drivers rm boxed; kill $(cat /run/boxed.pid)")
		require.NoError(r, r.host.Until(`test -z "$(`+r.engine+` ps -aq)"`, promptly))
	})
}
