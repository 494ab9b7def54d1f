package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRBACObjectsAreAppliedInParallel(t *testing.T) {
	objects, err := Decode(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: web}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}
---
{apiVersion: example.com/v1, kind: ServiceAccount, metadata: {name: a}}
---
{apiVersion: example.com/v1, kind: ServiceAccount, metadata: {name: b}}`)
	require.NoError(t, err)
	var counts []int
	for ; len(objects) > 0; objects = objects[objects.countIndependent():] {
		counts = append(counts, objects.countIndependent())
	}
	require.Equal(t, []int{1, 3, 1, 1, 1, 1}, counts)
}
