package params_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/params"
)

type kv = map[string]string

const k = "csi.storage.k8s.io/"

var names = params.Names{Object: "pvc-1", Name: "data", Namespace: "team", Annotations: kv{"a/key": "gold"}}

func ref(namespace, name string) params.Ref { return params.Ref{Namespace: namespace, Name: name} }

func TestOnlyKubernetesOwnKeysAreTakenOut(t *testing.T) {
	in := kv{
		k + "fstype": "xfs", "dir": "$HOME",
		k + "secret-name": "shared", k + "secret-namespace": "${pvc.namespace}",
		k + "node-stage-secret-name": "${pvc.name}.${pvc.annotations['a/key']}", k + "node-stage-secret-namespace": "${pv.name}",
		"csiProvisionerSecretName": "old", "csiProvisionerSecretNamespace": "ns",
	}
	before := maps.Clone(in)
	v, err := params.ForVolume("d", in, names)
	require.NoError(t, err)
	shared := ref("team", "shared")
	assert.Equal(t, params.Volume{
		Parameters: kv{"dir": "$HOME", "csiProvisionerSecretName": "old", "csiProvisionerSecretNamespace": "ns"},
		FSType:     "xfs", Provision: ref("ns", "old"), Stage: ref("pvc-1", "data.gold"),
		Attach: shared, Publish: shared, Expand: shared, NodeExpand: shared, Modify: shared,
	}, v)
	assert.Equal(t, before, in)

	checked, err := params.Check("d", in)
	require.NoError(t, err)
	assert.Equal(t, params.Volume{Parameters: v.Parameters, FSType: "xfs"}, checked)
}

func TestEachStepHasItsOwnSecret(t *testing.T) {
	in := kv{}
	for op := range strings.FieldsSeq("provisioner controller-publish node-stage node-publish controller-expand node-expand controller-modify") {
		in[k+op+"-secret-name"], in[k+op+"-secret-namespace"] = op, "n"
	}
	n := names
	n.Metadata = true
	v, err := params.ForVolume("d", in, n)
	require.NoError(t, err)
	assert.Equal(t, params.Volume{
		Parameters: kv{k + "pv/name": "pvc-1", k + "pvc/name": "data", k + "pvc/namespace": "team"},
		Provision:  ref("n", "provisioner"), Attach: ref("n", "controller-publish"),
		Stage: ref("n", "node-stage"), Publish: ref("n", "node-publish"),
		Expand: ref("n", "controller-expand"), NodeExpand: ref("n", "node-expand"), Modify: ref("n", "controller-modify"),
	}, v)
}

func TestBadParametersAreNamedAndNeverQuoted(t *testing.T) {
	secret := func(name, namespace string) kv { return kv{k + "secret-name": name, k + "secret-namespace": namespace} }
	for _, c := range []struct {
		in   kv
		want string
	}{
		{kv{k + "pvc/name": "hunter2"}, "reserved"},
		{kv{k + "snapshotter-secret-name": "hunter2"}, "reserved"},
		{kv{k + "fstype": "hunter2", "fsType": "hunter2"}, "both name the filesystem"},
		{kv{"fstype": "hunter2", "FSTYPE": "hunter2"}, "both name the filesystem"},
		{kv{k + "secret-name": "hunter2"}, "add " + k + "secret-namespace"},
		{kv{"csiNodeStageSecretNamespace": "hunter2"}, "add " + k + "node-stage-secret-name"},
		{kv{k + "provisioner-secret-name": "hunter2", "csiProvisionerSecretName": "hunter2"}, "mean the same"},
		{secret("", "hunter2"), "is empty"},
		{secret("${hunter2}", "n"), "token"},
		{secret("a$hunter2", "n"), "token"},
		{secret("hunter2", "${pvc.name}"), "token"},
		{secret("hunter2", "${pvc.annotations['a/key']}"), "token"},
		{secret("hunter2_", "n"), "a secret's name"},
		{secret(strings.Repeat("hunter2", 37), "n"), "a secret's name"},
		{secret("s", "hunter2.x"), "a namespace"},
		{secret("s", strings.Repeat("hunter2", 10)), "a namespace"},
		{kv{"zone": "hunter2", "Zones": "hunter2"}, "both name zones"},
		{kv{"zones": "hunter2,"}, "empty zone"},
	} {
		_, err := params.ForVolume("kubernetes.io/aws-ebs", c.in, names)
		require.ErrorContains(t, err, c.want, c.in)
		assert.NotContains(t, err.Error(), "hunter2")
		_, early := params.Check("kubernetes.io/aws-ebs", c.in)
		assert.EqualError(t, early, err.Error())
	}
}

func TestCheckPassesWhatSomeNameWouldFit(t *testing.T) {
	for template, want := range map[string]string{"${pvc.annotations['absent']}": "annotation", "${pvc.name}": "a secret's name"} {
		in := kv{k + "secret-name": template, k + "secret-namespace": "n"}
		_, err := params.Check("d", in)
		require.NoError(t, err)
		_, err = params.ForVolume("d", in, params.Names{Name: "../My Data"})
		assert.ErrorContains(t, err, want)
	}
}

func TestInTreeClassesAreTranslated(t *testing.T) {
	in := kv{"fsType": "ext4", "zones": "a, b", "iopsPerGB": "10"}
	zones := []string{"a", "b"}
	for _, c := range []struct {
		provisioner, driver string
		parameters          kv
		zones               []string
	}{
		{"kubernetes.io/aws-ebs", "ebs.csi.aws.com", kv{"iopsPerGB": "10", "allowautoiopspergbincrease": "true"}, zones},
		{"kubernetes.io/gce-pd", "pd.csi.storage.gke.io", kv{"iopsPerGB": "10"}, zones},
		{"kubernetes.io/azure-disk", "disk.csi.azure.com", kv{"iopsPerGB": "10", "fsType": "ext4"}, zones},
		{"kubernetes.io/rbd", "rbd.csi.ceph.com", maps.Clone(in), nil},
		{"ebs.csi.aws.com", "ebs.csi.aws.com", maps.Clone(in), nil},
	} {
		v, err := params.ForVolume(c.provisioner, in, names)
		require.NoError(t, err)
		assert.Equal(t, params.Volume{Parameters: c.parameters, FSType: "ext4", Zones: c.zones}, v, c.provisioner)
		assert.Equal(t, c.driver, params.Driver(c.provisioner))
	}
}

func TestSnapshotsAndGroupsHaveTheirOwnKeysAndTokens(t *testing.T) {
	n := names
	n.Metadata = true
	for _, c := range []struct {
		group                bool
		kind, create, lookUp string
	}{
		{false, "volumesnapshot", "snapshotter", "snapshotter-list"},
		{true, "volumegroupsnapshot", "group-snapshotter", "group-snapshotter-get"},
	} {
		in := kv{
			k + c.create + "-secret-name": "${" + c.kind + ".name}", k + c.create + "-secret-namespace": "${" + c.kind + ".namespace}",
			k + c.lookUp + "-secret-name": "${" + c.kind + "content.name}", k + c.lookUp + "-secret-namespace": "n",
			"tier": "cold",
		}
		s, err := params.ForSnapshot(c.group, in, n)
		require.NoError(t, err)
		assert.Equal(t, params.Snapshot{
			Parameters: kv{"tier": "cold", k + c.kind + "/name": "data", k + c.kind + "/namespace": "team", k + c.kind + "content/name": "pvc-1"},
			Secret:     ref("team", "data"), List: ref("n", "pvc-1"),
		}, s)

		in[k+c.create+"-secret-name"] = "${pvc.annotations['a/key']}"
		_, err = params.ForSnapshot(c.group, in, n)
		require.ErrorContains(t, err, "${"+c.kind+".name}")
		_, err = params.ForSnapshot(c.group, kv{k + "fstype": "xfs"}, n)
		require.ErrorContains(t, err, "reserved")
	}
}

func TestATemplateForTheDriverBringsTheMetadata(t *testing.T) {
	for value, templated := range map[string]bool{"${.PVC.name}": true, "a/${pvc.metadata.name}/b": true, "$HOME": false, "${": false, "{x}": false} {
		in := kv{"dir": value, "csiProvisionerSecretName": "${pvc.name}", "csiProvisionerSecretNamespace": "ns"}
		v, err := params.ForVolume("d", in, names)
		require.NoError(t, err)
		assert.Equal(t, templated, v.Parameters[k+"pvc/name"] == "data", value)
		assert.Empty(t, params.Unfilled(v.Parameters))
		assert.Equal(t, templated, params.Unfilled(in) == "dir", value)
	}
}
