package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/volume"
)

// maxLabels bounds the labels of all the places that a node affinity expands to.
const maxLabels = 1024

// term gives the values allowed for each label. A node must satisfy every key.
type term map[string][]string

// require narrows the term by an expression's key and values.
func (t term) require(expr mapping) {
	key, values := expr.get("key").required().text(), []string{}
	for _, item := range expr.get("values").list() {
		values = append(values, item.text())
	}
	if len(values) == 0 {
		expr.get("values").fail("is required: list at least one")
	}
	slices.Sort(values)
	values = slices.Compact(values)
	if before, again := t[key]; again {
		values = slices.DeleteFunc(values, func(s string) bool {
			_, found := slices.BinarySearch(before, s)
			return !found
		})
	}
	t[key] = values
}

// places counts the term's combinations, stopping just past maxLabels.
func (t term) places() int {
	n := min(len(t), 1) // in Kubernetes an empty term matches no node
	for _, values := range t {
		n = min(n*min(len(values), maxLabels+1), maxLabels+1)
	}
	return n
}

func readAffinity(v value, refuse func(error, value, string)) []term {
	required := v.fields("required").get("required")
	var terms []term
	labels := 0
	for _, item := range required.fields("nodeSelectorTerms").get("nodeSelectorTerms").list() {
		m, t := item.fields("matchExpressions", "matchFields"), term{}
		if fields := m.get("matchFields"); len(fields.list()) > 0 {
			refuse(errors.ErrUnsupported, fields, "a topology has only labels: use matchExpressions on kubernetes.io/hostname")
		}
		for _, item := range m.get("matchExpressions").list() {
			expr := item.fields("key", "operator", "values")
			operator := expr.get("operator")
			if name := operator.required().oneOf("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"); name == "In" {
				t.require(expr)
			} else {
				refuse(errors.ErrUnsupported, operator, "a topology cannot express "+name+": list the values that are allowed, with In")
			}
		}
		if n := t.places(); n > 0 {
			terms, labels = append(terms, t), min(labels+n*min(len(t), maxLabels+1), maxLabels+1)
		}
	}
	if labels > maxLabels {
		refuse(volume.ErrInvalid, required, fmt.Sprintf("its combinations pass the limit of %d labels: list fewer values", maxLabels))
	} else if required.present() && labels == 0 {
		refuse(volume.ErrInvalid, required, "matches no node: mend it or remove it")
	}
	return terms
}

// topology lists every combination of values that the terms allow.
func topology(terms []term) []map[string]string {
	var all []map[string]string
	for _, t := range terms {
		keys := slices.Sorted(maps.Keys(t))
		for n := range t.places() {
			place := make(map[string]string, len(t))
			for _, key := range keys {
				place[key], n = t[key][n%len(t[key])], n/len(t[key])
			}
			all = append(all, place)
		}
	}
	return all
}
