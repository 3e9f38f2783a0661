package kube

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/volkit/volkit/volume"
)

// NewSecretResolver returns a resolver that asks the cluster each time and keeps nothing, so it needs only
// the right to get the secrets that volumes name. A reference without a namespace means "default".
// The error for a missing secret wraps volume.ErrNotFound.
func NewSecretResolver(config *rest.Config) (volume.SecretResolver, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return secrets{client}, nil
}

type secrets struct{ client corev1client.SecretsGetter }

func (s secrets) Resolve(ctx context.Context, ref volume.SecretRef) (volume.Secret, error) {
	ref.Namespace = cmp.Or(ref.Namespace, metav1.NamespaceDefault)
	found, err := s.client.Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = volume.ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("secret %q: %w", ref, err)
	}
	secret := make(volume.Secret, len(found.Data))
	for key, value := range found.Data {
		secret[key] = string(value)
	}
	return secret, nil
}
