package controller_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/testenv"
	"github.com/volkit/volkit/volume/manifest"
)

func TestTheServerRefusesBadResources(t *testing.T) {
	c := newCluster(t)
	mode := written("x", "x", "clone", "yes")
	mode.Spec.Features.Volume.ExpandMode = "SOMETIMES"
	for field, o := range map[string]client.Object{
		"spec.answers.clone.answer":       written("x", "x", "clone", "maybe"),
		"spec.pluginInfo.name":            written("x", strings.Repeat("x", 318), "clone", "yes"),
		"spec.features.volume.expandMode": mode,
		"spec.provisioner":                &sccap{ObjectMeta: named("x")},
	} {
		err := c.Create(t.Context(), o)
		assert.True(t, apierrors.IsInvalid(err), field)
		assert.ErrorContains(t, err, field)
	}
}

func TestWhatKubectlShows(t *testing.T) {
	c := newCluster(t)
	p := c.probed("a.example.com", time.Now())
	c.patch(p, `{"spec": {"pluginInfo": {"name": "a.example.com", "version": "1.2"},
		"answers": {"block": {"answer": "unknown", "unreachable": true}}}}`)
	c.class("fast", "a.example.com")
	c.run()
	c.answers("fast", capability.Clone, yes, "")

	api := discovery.NewDiscoveryClientForConfigOrDie(testenv.Start(t))
	resources, err := api.ServerResourcesForGroupVersion(v1alpha1.GroupVersion.String())
	require.NoError(t, err)
	get := func(short, accept string) []byte {
		for _, r := range resources.APIResources {
			if len(r.ShortNames) == 1 && r.ShortNames[0] == short && !r.Namespaced {
				data, err := api.RESTClient().Get().AbsPath("apis", resources.GroupVersion, r.Name).SetHeader("Accept", accept).DoRaw(t.Context())
				require.NoError(t, err)
				return data
			}
		}
		require.Fail(t, "no cluster-scoped resource has the short name "+short)
		return nil
	}
	for short, want := range map[string]map[string]any{
		"pcap": {"Provisioner": "a.example.com", "Version": "1.2", "Reachable": "True"},
		"sccap": {"Provisioner": "a.example.com", "Create": "yes", "Expand": "no", "Online": "no", "Clone": "yes",
			"Snapshot": "no", "Block": "unknown", "RWX": "yes"},
	} {
		var table metav1.Table
		require.NoError(t, json.Unmarshal(get(short, "application/json;as=Table;v=v1;g=meta.k8s.io"), &table))
		require.Len(t, table.Rows, 1)
		row := map[string]any{}
		for i, column := range table.ColumnDefinitions {
			row[column.Name] = table.Rows[0].Cells[i]
		}
		assert.Subset(t, row, want)
	}

	set, err := manifest.Parse(manifest.File{Name: "dump", Data: get("pcap", "application/yaml")})
	require.NoError(t, err, "a dump is a manifest")
	assert.Len(t, set.Classes.Provisioners, 1)
}
