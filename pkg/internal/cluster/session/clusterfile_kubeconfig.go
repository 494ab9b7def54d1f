package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// ConnectWithKubeconfig connects a session from NewForClusterfile without SSH. It fails if the kubeconfig is for
// another cluster than the Clusterfile.
func (s *Session) ConnectWithKubeconfig(ctx context.Context, path string) error {
	spec := s.LocalClusterfile
	s.LocalClusterfile, s.usesKubeconfigFlag = nil, true // With a Clusterfile, ReadRecord would not explain a missing permission.
	err := cmp.Or(s.openKubeconfig(ctx, path), s.RequireRecord())
	s.LocalClusterfile = spec
	if wrong, isWrong := errors.AsType[*state.WrongClusterError](err); isWrong {
		return failure.Refuse(fmt.Sprintf("%s: this file is for cluster %s, but the kubeconfig %s is for %s", spec.DefinedAt, wrong.Expected, path, wrong.Found),
			"use the kubeconfig of this file's cluster")
	} else if err != nil {
		return err
	}
	review := &authenticationv1.SelfSubjectReview{}
	if err := s.API.Create(ctx, review); err != nil {
		return fmt.Errorf("find the user of %s: %w", path, err)
	}
	s.ClusterfileID = clusterfileIDOfUser(review.Status.UserInfo.Username, spec)
	return nil
}

// clusterfileIDOfUser identifies a file by who applies it, because each job of a CI pipeline has another machine and
// directory.
func clusterfileIDOfUser(user string, spec *clusterfile.Cluster) string {
	return host.Sum(fmt.Appendf(nil, "%q %q", user, filepath.Base(clusterfileName(spec))))[:12]
}
