// Tracing prints one OpenTelemetry trace that runs from Acquire into a CSI driver. It needs no privilege
// and no collector. It is a module of its own, so that the library does not depend on OpenTelemetry.
//
//	go run -C examples/tracing . /tmp/volkit
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: tracing DIR")
	}
	spans, err := record(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	printTree(spans, trace.SpanID{}, 0)
}

// record runs a driver and an agent in dir, and returns the spans of both in the order of their start.
func record(ctx context.Context, dir string) (tracetest.SpanStubs, error) {
	// A real program has an exporter for its collector here.
	exporter := tracetest.NewInMemoryExporter()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)))
	otel.SetTextMapPropagator(propagation.TraceContext{})

	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	endpoint := filepath.Join(dir, "csi.sock")
	stop, err := startDriver(endpoint)
	if err != nil {
		return nil, err
	}
	err = runAgent(ctx, filepath.Join(dir, "root"), endpoint)
	stop() // which waits for the driver's spans to end

	spans := exporter.GetSpans()
	slices.SortFunc(spans, func(a, b tracetest.SpanStub) int { return a.StartTime.Compare(b.StartTime) })
	return spans, err
}

// runAgent gives a workload a volume and takes it back, under one span.
func runAgent(ctx context.Context, root, endpoint string) (err error) {
	traced := csi.WithDialOptions(grpc.WithStatsHandler(otelgrpc.NewClientHandler()))
	plugin := csi.New(driverName, endpoint, traced, csi.WithUnmountedTargets())
	m, err := manager.Open(manager.Config{Root: root, Plugins: []volume.VolumePlugin{plugin}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()

	ctx, span := otel.Tracer("agent").Start(ctx, "run workload")
	defer span.End()
	spec := csi.Spec(driverName, "vol-1", csi.Options{})
	_, err = m.Acquire(ctx, manager.Request{Workload: "web", Name: "data", Spec: spec})
	if err != nil {
		return err
	}
	return m.Release(ctx, "web", "data")
}

func printTree(spans tracetest.SpanStubs, parent trace.SpanID, depth int) {
	for _, span := range spans {
		if span.Parent.SpanID() == parent {
			fmt.Printf("%s %s%s (%s)\n", span.SpanContext.TraceID(), strings.Repeat("  ", depth), span.Name, span.SpanKind)
			printTree(spans, span.SpanContext.SpanID(), depth+1)
		}
	}
}
