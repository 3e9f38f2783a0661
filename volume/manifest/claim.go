package manifest

import (
	"github.com/volkit/volkit/volume"
)

// claim is a PersistentVolumeClaim. Only its binding is used; the rest tells a repeat from a rival.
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
