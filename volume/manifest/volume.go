package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/local"
	"github.com/volkit/volkit/volume/nfs"
)

// persistentVolume is a volume as read. Its affinity is expanded only when its spec is asked for.
type persistentVolume struct {
	spec            *volume.Spec
	affinity        []term
	claim, claimUID string // from claimRef
	labels          map[string]string
	accessModes     []volume.AccessMode
}

// meaning is what a second definition must agree in. Only binding looks at the rest, and takes the first's.
func (pv persistentVolume) meaning() persistentVolume {
	pv.labels = nil
	pv.accessModes = nil
	return pv
}

var (
	sources = map[string]func(value) *volume.Spec{"csi": csiSpec, "hostPath": hostPathSpec, "nfs": nfsSpec, "local": localSpec}
	// volumeTypes is every type that Kubernetes has.
	volumeTypes = strings.Fields(`csi hostPath nfs local awsElasticBlockStore azureDisk azureFile cephfs cinder fc flexVolume flocker
		gcePersistentDisk glusterfs iscsi photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume`)
	volumeFields = append(strings.Fields(`capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName mountOptions
		volumeMode nodeAffinity volumeAttributesClassName`), volumeTypes...)
)

func readVolume(o object) {
	m := o.get("spec").required().fields(volumeFields...)
	var unusable error
	refuse := func(cause error, v value, text string) {
		if unusable == nil {
			unusable = fmt.Errorf("%w: %s", cause, v.fault("%s", text).Error())
		}
	}
	spec, typ := &volume.Spec{}, ""
	for _, e := range m.entries {
		switch v := m.item(e); {
		case !v.present() || !slices.Contains(volumeTypes, e.key):
			continue
		case typ != "":
			v.fail("the volume has the type %s already: keep one", typ)
		case sources[e.key] == nil:
			refuse(errors.ErrUnsupported, v, "volkit serves csi, hostPath, nfs and local volumes: use this storage's CSI driver")
		default:
			spec = sources[e.key](v)
		}
		typ = e.key
	}
	if typ == "" {
		refuse(volume.ErrInvalid, m.value, "has no volume type: add csi, hostPath, nfs or local")
	}
	if typ == "csi" {
		spec.Secrets.Modify = o.modifySecret()
	}
	spec.Name = o.name
	spec.Class = o.className(m)
	spec.AccessMode = m.get("accessModes").accessMode()
	spec.Block = m.get("volumeMode").block() || spec.Block
	spec.Capacity = m.get("capacity").fields("storage").get("storage").size()
	spec.MountOptions = m.get("mountOptions").texts()
	if old := o.annotations["volume.beta.kubernetes.io/mount-options"]; old != "" {
		spec.MountOptions = strings.Split(old, ",")
	}
	m.get("persistentVolumeReclaimPolicy").oneOf("Delete", "Retain", "Recycle")

	pv := persistentVolume{spec: spec, affinity: readAffinity(m.get("nodeAffinity"), refuse)}
	pv.labels = o.get("metadata").mapping().get("labels").labels()
	pv.accessModes = m.get("accessModes").accessModes()
	ref := m.get("claimRef").fields("name", "namespace", "uid", "apiVersion", "kind", "resourceVersion", "fieldPath")
	if name := ref.get("name").name(); name != "" {
		pv.claim, pv.claimUID = cmp.Or(ref.get("namespace").name(), defaultNamespace)+"/"+name, ref.get("uid").text()
	}
	if s := o.r.set; o.isNew(pv.meaning()) {
		s.volumes[o.name] = pv
		if unusable != nil {
			s.unusable[o.name] = unusable
		}
		if pv.claim != "" {
			s.reserved[pv.claim] = append(s.reserved[pv.claim], o.name)
		}
	}
}

func csiSpec(v value) *volume.Spec {
	m := v.fields("driver", "volumeHandle", "readOnly", "fsType", "volumeAttributes", "controllerPublishSecretRef",
		"nodeStageSecretRef", "nodePublishSecretRef", "controllerExpandSecretRef", "nodeExpandSecretRef")
	spec := &volume.Spec{
		Driver:     m.get("driver").driver(),
		Handle:     m.get("volumeHandle").required().text(),
		Attributes: m.get("volumeAttributes").dictionary(value.opaque),
		FSType:     m.get("fsType").text(),
		ReadOnly:   m.get("readOnly").bool(),
		Secrets: volume.SecretRefs{
			Attach:     m.get("controllerPublishSecretRef").secretRef(),
			Stage:      m.get("nodeStageSecretRef").secretRef(),
			Publish:    m.get("nodePublishSecretRef").secretRef(),
			Expand:     m.get("controllerExpandSecretRef").secretRef(),
			NodeExpand: m.get("nodeExpandSecretRef").secretRef(),
		},
	}
	spec.AttachReadOnly = spec.ReadOnly
	return spec
}

func hostPathSpec(v value) *volume.Spec {
	m := v.fields("path", "type")
	typ := m.get("type").oneOf("DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice")
	return hostpath.Spec(m.get("path").required().text(), hostpath.Options{Type: hostpath.Type(typ)})
}

func nfsSpec(v value) *volume.Spec {
	m := v.fields("server", "path", "readOnly")
	server, path := m.get("server").required().text(), m.get("path").required().text()
	if !strings.HasPrefix(path, "/") {
		m.get("path").fail("must start with /")
	}
	return nfs.Spec(server, path, nfs.Options{ReadOnly: m.get("readOnly").bool()})
}

func localSpec(v value) *volume.Spec {
	m := v.fields("path", "fsType")
	return local.Spec(m.get("path").required().text(), local.Options{FSType: m.get("fsType").text()})
}

func (v value) secretRef() volume.SecretRef {
	if !v.present() {
		return volume.SecretRef{}
	}
	m := v.fields("name", "namespace")
	return volume.SecretRef{Name: m.get("name").required().name(), Namespace: cmp.Or(m.get("namespace").name(), defaultNamespace)}
}

func (v value) block() bool { return v.oneOf("Filesystem", "Block") == "Block" }

// accessMode returns the widest of the listed modes that allows writing.
func (v value) accessMode() volume.AccessMode {
	listed := map[volume.AccessMode]bool{}
	for _, item := range v.list() {
		var mode volume.AccessMode
		if text := item.text(); mode.UnmarshalText([]byte(text)) != nil {
			item.fail("unknown access mode: %s", mend(text, []string{"ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"}))
		}
		listed[mode] = true
	}
	if listed[volume.ReadWriteOncePod] && len(listed) > 1 {
		v.fail("ReadWriteOncePod goes with no other mode: keep it or the others")
	}
	for _, mode := range []volume.AccessMode{volume.ReadWriteMany, volume.ReadWriteOnce, volume.ReadWriteOncePod, volume.ReadOnlyMany} {
		if listed[mode] {
			return mode
		}
	}
	return volume.ReadWriteOnce
}

// className lets the old annotation win, as Kubernetes does.
func (o object) className(spec mapping) string {
	return cmp.Or(o.annotations["volume.beta.kubernetes.io/storage-class"], spec.get("storageClassName").name())
}
