package node

import (
	"cmp"
	"slices"

	"github.com/volkit/volkit/csi"
)

// candidate is a socket that answers.
type candidate struct {
	endpoint string
	csi.Services
	inFolder bool
}

// candidates are all of one driver.
type candidates []candidate

var (
	onlyNode       = csi.Services{Node: true}
	onlyController = csi.Services{Controller: true}
	bothServices   = csi.Services{Node: true, Controller: true}
)

// at returns the zero value for an endpoint that does not answer.
func (up candidates) at(endpoint string) candidate {
	same := sameSocket(endpoint)
	if i := slices.IndexFunc(up, func(c candidate) bool { return same(c.endpoint) }); i >= 0 {
		return up[i]
	}
	return candidate{}
}

// serving returns the first endpoint that serves exactly those services and is none of taken, or "".
func (up candidates) serving(services csi.Services, taken ...string) string {
	for _, c := range up {
		if c.Services == services && !slices.ContainsFunc(taken, sameSocket(c.endpoint)) {
			return c.endpoint
		}
	}
	return ""
}

// assign gives a driver's roles. A socket that serves one service alone is meant for it, while one
// that serves both tells nothing. Otherwise a socket keeps its role for as long as it answers.
func (up candidates) assign(d Driver) Driver {
	if !up.at(d.Endpoint).Node {
		d.Endpoint = cmp.Or(up.serving(onlyNode), up.serving(bothServices, d.Controller), d.Endpoint)
	}
	node := up.at(d.Endpoint)
	if !node.Node || up.at(d.Controller).Controller {
		return d
	}
	if d.Controller == "" && node.Controller && node.inFolder {
		if alone := up.serving(onlyNode); alone != "" {
			d.Endpoint = alone
			node = up.at(alone)
		}
	}
	controller := up.serving(onlyController)
	if controller == "" && (!node.Controller || d.Controller != "") {
		controller = up.serving(bothServices, d.Endpoint)
	}
	d.Controller = cmp.Or(controller, d.Controller)
	return d
}
