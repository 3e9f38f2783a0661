package node

import (
	"context"
	"net/http"
)

// need is what an operation needs of the root.
type need uint8

const (
	owns  need = iota // takes it, and may change it
	reads             // takes it, and changes nothing but the drivers that it remembers
	peeks             // takes it if it exists and is free, and changes nothing
	asks              // does not take it
)

// waitsForRoot reports whether the operation cannot do without the manager.
func (n need) waitsForRoot() bool { return n == owns || n == reads }

// operation is one method of Client, and one route of the agent.
type operation[Req, Res any] struct {
	name string
	need need
	run  func(*call, context.Context, Req) (Res, error)
}

// operations is all that an agent serves. It is complete once the package is initialised, and never changes after.
var operations []interface{ route(*Node, *http.ServeMux) }

// define makes an operation, and gives it the route /v1/NAME. Call it only to initialise a package-level variable.
//
// An operation is one file: a request type with JSON tags, a variable made by define, and a method of Client that
// calls that variable's send. run is the same with an agent and without, and its call has the client's files and drivers.
// See modify.go.
func define[Req, Res any](name string, need need, run func(*call, context.Context, Req) (Res, error)) operation[Req, Res] {
	op := operation[Req, Res]{name: name, need: need, run: run}
	operations = append(operations, op)
	return op
}

// on runs the operation in this process.
func (op operation[Req, Res]) on(ctx context.Context, n *Node, in inputs, req Req) (res Res, _ error) {
	ctx, c, err := n.begin(ctx, in, op.need.waitsForRoot())
	if err != nil {
		return res, err
	}
	if op.need == owns {
		c.growPools(ctx)
	}
	res, err = op.run(c, ctx, req)
	return res, c.advise(err)
}
