package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRightsAreAppliedSideBySide(t *testing.T) {
	objects, err := Decode(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: till}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: till}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: till}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: till}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: till}}
---
{apiVersion: example.com/v1, kind: ServiceAccount, metadata: {name: a}}
---
{apiVersion: example.com/v1, kind: ServiceAccount, metadata: {name: b}}`)
	require.NoError(t, err)
	var counts []int
	for ; len(objects) > 0; objects = objects[objects.independent():] {
		counts = append(counts, objects.independent())
	}
	require.Equal(t, []int{1, 3, 1, 1, 1, 1}, counts)
}
