package inject

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/volkit/volkit/internal/socket"
)

// sidecar builds the container that pod's annotations describe.
func sidecar(pod *corev1.Pod, image string) (c corev1.Container, err error) {
	if err := checkPod(pod); err != nil {
		return c, err
	}
	paths := map[string]string{}
	for _, key := range []string{keySocket, keyMountPath, keyController} {
		if paths[key], err = cleanPath(key, pod.Annotations[key]); err != nil {
			return c, err
		}
	}
	if paths[keySocket]+paths[keyMountPath]+pod.Annotations[keyVolume] == "" {
		return c, fmt.Errorf("%s is missing: give the driver's socket, such as /csi/csi.sock", keySocket)
	}
	m, err := findMount(pod, paths[keySocket], pod.Annotations[keyVolume], paths[keyMountPath])
	if err != nil {
		return c, err
	}
	address, err := cleanPath(keySocket, cmp.Or(paths[keySocket], path.Join(m.MountPath, "csi.sock")))
	if err != nil {
		return c, err
	}
	c = corev1.Container{
		Name:         containerName,
		Image:        image,
		Args:         []string{"sidecar", "--socket=" + literal(address)},
		VolumeMounts: []corev1.VolumeMount{m.VolumeMount},
	}
	if controller := paths[keyController]; controller != "" {
		c.Args = append(c.Args, "--controller-socket="+literal(controller))
		second, err := findMount(pod, controller, "", "")
		switch covered := below(controller, m.MountPath); {
		case err != nil && !covered:
			return c, fmt.Errorf("%s: %w", keyController, err)
		case err == nil && (!covered || below(second.MountPath, m.MountPath)):
			c.VolumeMounts = append(c.VolumeMounts, second.VolumeMount)
		}
	}
	// A budget for the whole Pod may have no room for more requests. Quotas may demand the limits.
	if pod.Spec.Resources == nil {
		c.Resources = corev1.ResourceRequirements{Requests: resources("5m", "32Mi"), Limits: resources("200m", "128Mi")}
	}
	c.SecurityContext, err = security(pod, m.owner)
	return c, err
}

func resources(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// literal keeps kubelet from expanding $(NAME) in an argument.
func literal(s string) string { return strings.ReplaceAll(s, "$", "$$") }

func below(file, dir string) bool { return strings.HasPrefix(file, dir+"/") }

// cleanPath reads an address by the sidecar's own rules, so that it cannot fail to start on one.
func cleanPath(key, address string) (string, error) {
	if address == "" {
		return "", nil
	}
	p, err := socket.Path(address)
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	if p = path.Clean(p); p == "/" || strings.ContainsFunc(p, func(r rune) bool { return r == ':' || unicode.IsControl(r) }) {
		return "", fmt.Errorf("%s is %q: give a path below /, with no colon or control character", key, address)
	}
	return p, nil
}

// mount is the sidecar's view of a volume, and the security context of the container that it was copied from.
type mount struct {
	corev1.VolumeMount
	owner *corev1.SecurityContext
}

// findMount completes what is known of a socket's mount, where "" is not known, from the Pod's containers.
func findMount(pod *corev1.Pod, address, volume, dir string) (mount, error) {
	if volume != "" && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume }) {
		return mount{}, fmt.Errorf("%s is %q, and the Pod has no such volume: name the one that holds the socket", keyVolume, volume)
	}
	if address != "" && dir != "" && !below(address, dir) {
		return mount{}, fmt.Errorf("the socket %q is not below %q: correct %s or %s", address, dir, keySocket, keyMountPath)
	}
	var found []mount
	for _, c := range containers(pod) {
		for _, m := range c.VolumeMounts {
			if m.MountPath = path.Clean(m.MountPath); volume != "" && m.Name != volume {
				continue
			}
			if volume != "" && dir != "" {
				m.MountPath = dir // the sidecar need not have it where the driver does
			}
			if (dir == "" || m.MountPath == dir) && (address == "" || below(address, m.MountPath)) {
				found = append(found, mount{m, c.SecurityContext})
			}
		}
	}
	if len(found) == 0 && volume != "" && dir != "" {
		found = []mount{{VolumeMount: corev1.VolumeMount{Name: volume, MountPath: dir}}}
	}
	if len(found) == 0 {
		return mount{}, fmt.Errorf("no container mounts a volume for %q: mount one, or set %s and %s", cmp.Or(address, dir, volume), keyVolume, keyMountPath)
	}
	best := found[0]
	if address != "" {
		best = slices.MaxFunc(found, func(a, b mount) int { return len(a.MountPath) - len(b.MountPath) })
	}
	for _, m := range found {
		if m.MountPath == best.MountPath && m.Name != best.Name {
			return mount{}, fmt.Errorf("volumes %q and %q are both mounted at %q: set %s", best.Name, m.Name, m.MountPath, keyVolume)
		}
	}
	if best.SubPathExpr != "" {
		return mount{}, fmt.Errorf("volume %q is mounted with subPathExpr, whose variables the sidecar lacks: use subPath", best.Name)
	}
	best.VolumeMount = corev1.VolumeMount{Name: best.Name, MountPath: best.MountPath, SubPath: best.SubPath, ReadOnly: true}
	return best, nil
}

// security gives the sidecar the driver's identity, and none of its powers.
func security(pod *corev1.Pod, driver *corev1.SecurityContext) (*corev1.SecurityContext, error) {
	driver = cmp.Or(driver, &corev1.SecurityContext{})
	shared := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	user, nonRoot := cmp.Or(driver.RunAsUser, shared.RunAsUser), cmp.Or(driver.RunAsNonRoot, shared.RunAsNonRoot, new(false))
	if text, ok := pod.Annotations[keyUser]; ok {
		id, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%s is %q: give the number of the user who owns the socket", keyUser, text)
		}
		if id == 0 && *nonRoot {
			return nil, fmt.Errorf("%s is 0, and the driver has runAsNonRoot: give the driver's user", keyUser)
		}
		user = new(int64(id))
	}
	if user == nil && !*nonRoot {
		user = new(int64(0))
	}
	return &corev1.SecurityContext{
		RunAsUser:                user,
		RunAsGroup:               driver.RunAsGroup,
		RunAsNonRoot:             new(user == nil || *user != 0),
		SELinuxOptions:           driver.SELinuxOptions,
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}, nil
}
