package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func TestOneTraceRunsFromAcquireIntoTheDriver(t *testing.T) {
	spans, err := record(t.Context(), mounttest.Kernel(t).Dir())
	require.NoError(t, err)
	require.NotEmpty(t, spans)
	root := spans[0]
	require.Equal(t, "run workload", root.Name)

	var served []string
	for _, span := range spans {
		assert.Equal(t, root.SpanContext.TraceID(), span.SpanContext.TraceID(), "%s (%s) is in another trace", span.Name, span.SpanKind)
		if span.SpanKind == trace.SpanKindServer {
			assert.True(t, span.Parent.IsRemote(), "the parent of %s must come over the socket", span.Name)
			served = append(served, span.Name)
		}
	}
	assert.Subset(t, served, []string{"csi.v1.Identity/GetPluginInfo", "csi.v1.Node/NodePublishVolume", "csi.v1.Node/NodeUnpublishVolume"})
}
