package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/volume"
)

// Claim is what a PersistentVolumeClaim asks of a new volume.
type Claim struct {
	Name, Namespace string
	Annotations     map[string]string
	// Class is empty for the default class.
	Class, AttributesClass string
	// Size is in bytes.
	Size  int64
	Block bool
	// AccessMode is the widest of those listed that allows writing.
	AccessMode volume.AccessMode
	// FromClaim is the "namespace/name" of a claim to clone, and FromSnapshot the name of a VolumeSnapshot to restore.
	FromClaim, FromSnapshot string
	// Populator is the "group/Kind" of any other source.
	Populator string
	// Static says why Kubernetes would look for an existing volume and provision none, if it would.
	Static string
}

// Claim returns a PersistentVolumeClaim, bound or not. It takes a claim's name as [Set.Spec] does.
// The error wraps volume.ErrNotFound if no claim has the name.
func (s *Set) Claim(name string) (Claim, error) {
	id, err := s.claimID(name)
	if err != nil {
		return Claim{}, volume.Refuse(err)
	}
	c := s.claims[id]
	found := Claim{
		Name: c.Name, Namespace: c.Namespace, Annotations: maps.Clone(c.Annotations), Class: c.Class,
		AttributesClass: c.AttributesClass, Size: c.Size, Block: c.Block, AccessMode: c.AccessMode,
	}
	switch c.Source.APIGroup {
	case "":
		if c.Source.Name != "" {
			found.FromClaim = cmp.Or(c.Source.Namespace, c.Namespace) + "/" + c.Source.Name
		}
	case "snapshot.storage.k8s.io":
		found.FromSnapshot = c.Source.Name
	default:
		found.Populator = c.Source.APIGroup + "/" + c.Source.Kind
	}
	switch {
	case c.Volume != "":
		found.Static = fmt.Sprintf("its volumeName is %q", c.Volume)
	case c.Selector:
		found.Static = "it has a selector"
	case c.NoClass:
		found.Static = `its storageClassName is ""`
	}
	return found, nil
}

// UnboundClaims lists, in order, the claims that have no PersistentVolume in the set, named as by [Set.VolumeNames].
func (s *Set) UnboundClaims() []string {
	var names []string
	for id := range s.claims {
		if _, err := s.bound(id); err != nil {
			names = append(names, s.shortName(id))
		}
	}
	slices.Sort(names)
	return names
}

// claim is a PersistentVolumeClaim as read.
type claim struct {
	Name, Namespace, uid   string
	Annotations            map[string]string
	Class, AttributesClass string
	NoClass                bool // storageClassName is ""
	Selector, Block        bool
	Size                   int64
	AccessMode             volume.AccessMode
	Source                 dataSource
	Volume                 string // from volumeName
	selector               *labelSelector
}

type dataSource struct{ APIGroup, Kind, Namespace, Name string }

func readClaim(o object) {
	m := o.get("spec").required().fields("accessModes", "selector", "resources", "volumeName", "storageClassName", "volumeMode",
		"dataSource", "dataSourceRef", "volumeAttributesClassName")
	requests := m.get("resources").fields("requests", "limits", "claims").get("requests").fields("storage")
	c := claim{
		uid:             o.uid,
		Name:            o.name,
		Namespace:       o.namespace,
		Annotations:     o.annotations,
		Class:           o.className(m),
		NoClass:         m.get("storageClassName").present() && o.className(m) == "",
		AttributesClass: m.get("volumeAttributesClassName").name(),
		Size:            requests.get("storage").required().size(),
		AccessMode:      m.get("accessModes").accessMode(),
		Block:           m.get("volumeMode").block(),
		Selector:        len(m.get("selector").fields("matchLabels", "matchExpressions").entries) > 0,
		Volume:          m.get("volumeName").name(),
		Source:          m.get("dataSource").source(),
	}
	if ref := m.get("dataSourceRef"); ref.present() {
		source := ref.source()
		if c.Source != (dataSource{}) && c.Source != source {
			ref.fail("differs from dataSource: keep one")
		}
		c.Source = source
	}
	if s, id := o.r.set, o.namespace+"/"+o.name; o.isNew(c) {
		c.selector = m.get("selector").labelSelector()
		s.claims[id] = c
		s.namesakes[o.name] = append(s.namesakes[o.name], id)
	}
}

func (v value) source() dataSource {
	if !v.present() {
		return dataSource{}
	}
	m := v.fields("apiGroup", "kind", "name", "namespace")
	s := dataSource{m.get("apiGroup").name(), m.get("kind").required().text(), m.get("namespace").name(), m.get("name").required().text()}
	switch {
	case s.APIGroup == "snapshot.storage.k8s.io":
		m.get("kind").oneOf("VolumeSnapshot")
	case s.APIGroup == "" && m.get("kind").oneOf("PersistentVolumeClaim", "VolumeSnapshot") == "VolumeSnapshot":
		s.APIGroup = "snapshot.storage.k8s.io"
	}
	return s
}
