package params

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// translation turns a class of one of Kubernetes' former built-in provisioners into one of its CSI driver.
type translation struct {
	driver string
	fsType bool // the driver rejects the legacy fstype key
	zones  bool // zone and zones become topology
	iops   bool // iopsPerGB is raised to the least that the volume type allows
}

var inTree = map[string]translation{
	"kubernetes.io/aws-ebs":         {driver: "ebs.csi.aws.com", fsType: true, zones: true, iops: true},
	"kubernetes.io/gce-pd":          {driver: "pd.csi.storage.gke.io", fsType: true, zones: true},
	"kubernetes.io/azure-disk":      {driver: "disk.csi.azure.com", zones: true},
	"kubernetes.io/azure-file":      {driver: "file.csi.azure.com"},
	"kubernetes.io/cinder":          {driver: "cinder.csi.openstack.org"},
	"kubernetes.io/vsphere-volume":  {driver: "csi.vsphere.vmware.com"},
	"kubernetes.io/portworx-volume": {driver: "pxd.portworx.com"},
	"kubernetes.io/rbd":             {driver: "rbd.csi.ceph.com"},
}

// Driver returns the CSI driver that replaced an in-tree provisioner, and any other name as it is.
func Driver(provisioner string) string { return cmp.Or(inTree[provisioner].driver, provisioner) }

// translate changes parameters in place. In-tree provisioners read keys in any letter case.
func (t translation) translate(parameters map[string]string) (zones []string, _ error) {
	if t.driver == "" {
		return nil, nil
	}
	var zoneKey string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		switch lower := strings.ToLower(key); {
		case t.fsType && lower == "fstype":
			delete(parameters, key)
		case t.iops && lower == "iopspergb":
			parameters["allowautoiopspergbincrease"] = "true"
		case t.zones && (lower == "zone" || lower == "zones"):
			if zoneKey != "" {
				return nil, fmt.Errorf("parameters %q and %q both name zones: keep one", zoneKey, key)
			}
			zoneKey = key
			for zone := range strings.SplitSeq(parameters[key], ",") {
				zones = append(zones, strings.TrimSpace(zone))
			}
			if slices.Contains(zones, "") {
				return nil, fmt.Errorf("parameter %q has an empty zone: name one, or several with commas between", key)
			}
			delete(parameters, key)
		}
	}
	return zones, nil
}
