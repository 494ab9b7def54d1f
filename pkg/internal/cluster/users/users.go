// Package users manages personal credentials. A user is a ServiceAccount that is bound to one of yurtadm's roles,
// because its tokens, unlike a client certificate, can be revoked.
package users

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The limits of a credential's lifetime. The API server issues no shorter token.
const (
	MinTTL = 10 * time.Minute
	MaxTTL = 10 * 365 * 24 * time.Hour
)

// The annotations of a user's ServiceAccount. They describe the user, and grant nothing.
const (
	roleAnnotation         = "yurtadm.io/role"
	poolSelectorAnnotation = "yurtadm.io/pool-selector"
	expiresAnnotation      = "yurtadm.io/expires"
)

// User describes a user, without the credential. Its JSON is a public format: fields are only ever added.
type User struct {
	Name string      `json:"name"`
	Role access.Role `json:"role"`
	// PoolSelector limits a releaser to some pools.
	PoolSelector string      `json:"poolSelector,omitempty"`
	Expires      metav1.Time `json:"expires"`
}

// Validate checks everything but Expires.
func (u User) Validate() error {
	switch {
	case len(validation.IsDNS1123Subdomain(u.Name)) > 0 || len(u.Name) > validation.DNS1123LabelMaxLength:
		return fmt.Errorf("%q is not a valid user name\nuse up to 63 lowercase letters, digits, - and ., as in alice or ci.shops", u.Name)
	case !slices.Contains(access.Roles(), u.Role):
		return fmt.Errorf("--role %q is unknown: use viewer, releaser or admin", u.Role)
	case u.PoolSelector == "":
		return nil
	case u.Role != access.Releaser:
		return errors.New("--pool-selector requires --role releaser: the other roles always cover the whole cluster")
	}
	if _, err := access.ParsePoolSelector(u.PoolSelector); err != nil {
		return fmt.Errorf("--pool-selector: %w", err)
	}
	return nil
}

func account(name string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: nodeconfig.UsersNamespace, Name: name}}
}

func describe(account *corev1.ServiceAccount) User {
	u := User{Name: account.Name, Role: access.Role(account.Annotations[roleAnnotation]), PoolSelector: account.Annotations[poolSelectorAnnotation]}
	_ = u.Expires.UnmarshalQueryParameter(account.Annotations[expiresAnnotation]) // It is missing after an interrupted Add.
	return u
}

// isUser is false for the ServiceAccount "default", which every namespace has.
func isUser(account corev1.ServiceAccount) bool { return account.Annotations[roleAnnotation] != "" }

// Add creates a user, and returns a kubeconfig that is valid for ttl. It replaces a user whose credential has expired.
func Add(ctx context.Context, s *session.Session, u User, ttl time.Duration) (kubeconfig []byte, err error) {
	if err := cmp.Or(u.Validate(), s.RequireRecord()); err != nil {
		return nil, err
	}
	if err := checkCanAdd(ctx, s, u); err != nil {
		return nil, err
	}
	if err := client.IgnoreAlreadyExists(s.API.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: nodeconfig.UsersNamespace}})); err != nil {
		return nil, err
	}
	created := account(u.Name)
	created.AutomountServiceAccountToken = new(false)
	created.Annotations = map[string]string{nodeconfig.FormatAnnotation: nodeconfig.APIVersion, roleAnnotation: string(u.Role), poolSelectorAnnotation: u.PoolSelector}
	if err := s.API.Create(ctx, created); err != nil {
		return nil, err
	}
	if kubeconfig, u.Expires, err = issue(ctx, s, u, created, ttl); err != nil {
		return nil, fmt.Errorf("%w\nrun yurtadm user remove %s, and add the user again", err, u.Name)
	}
	s.Out.Print(fmt.Sprintf("User %s has the role %s until %s. Anyone with this kubeconfig can act as that user.", u.Name, u.Role, u.Expires.UTC().Format(time.RFC3339)))
	return kubeconfig, nil
}

func checkCanAdd(ctx context.Context, s *session.Session, u User) error {
	err := s.API.Get(ctx, client.ObjectKey{Name: u.Role.ClusterRole()}, &rbacv1.ClusterRole{})
	if apierrors.IsNotFound(err) {
		return failure.Refuse("the cluster has no ClusterRole "+u.Role.ClusterRole(), "run yurtadm upgrade --all with an image from this yurtadm version; if the role was deleted, run yurtadm apply")
	} else if err != nil {
		return err
	}
	if u.Role == access.Releaser && s.StoredRecord.ImageKey == "" {
		s.Out.Warn("the cluster has no image key, so a releaser can run any code, and with it become an administrator; set spec.imageKey to prevent that")
	}
	if err := warnIfNoPoolMatches(ctx, s, u.PoolSelector); err != nil {
		return err
	}
	existing := account(u.Name)
	if err := s.API.Get(ctx, client.ObjectKeyFromObject(existing), existing); err != nil && (!apierrors.IsNotFound(err) || u.Name != "default") {
		return client.IgnoreNotFound(err)
	}
	switch expires := describe(existing).Expires; {
	case !isUser(*existing):
		return failure.Refuse(fmt.Sprintf("the name %s belongs to a ServiceAccount in %s that is not a user", u.Name, existing.Namespace), "choose another name")
	case expires.IsZero() || expires.After(time.Now()):
		return failure.Refuse("user "+u.Name+" already exists", "to change the role or to issue a new credential, first run yurtadm user remove "+u.Name)
	}
	return revoke(ctx, s, existing)
}

func warnIfNoPoolMatches(ctx context.Context, s *session.Session, text string) error {
	if text == "" {
		return nil
	}
	selector, selectorErr := access.ParsePoolSelector(text)
	pools, err := s.ListPools(ctx)
	if err := cmp.Or(selectorErr, err); err != nil {
		return err
	}
	if !slices.ContainsFunc(pools, func(pool daemons.Pool) bool { return selector.Matches(pool.Labels) }) {
		s.Out.Warn("no pool matches the selector " + text + " yet; yurtadm pool list shows the pools' labels")
	}
	return nil
}

// issue binds a new ServiceAccount to its role, and returns its credential.
func issue(ctx context.Context, s *session.Session, u User, created *corev1.ServiceAccount, ttl time.Duration) (kubeconfig []byte, expires metav1.Time, err error) {
	// An earlier user of this name may have left bindings, if the ServiceAccount was deleted with kubectl.
	if err := deleteBindings(ctx, s, u.Name); err != nil {
		return nil, expires, err
	}
	for _, object := range bindingsOf(u) {
		if err := s.API.Create(ctx, object); err != nil {
			return nil, expires, err
		}
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(ttl / time.Second))}}
	if err := s.API.SubResource("token").Create(ctx, account(u.Name), request); err != nil {
		return nil, expires, err
	}
	// The API server may have shortened the lifetime.
	expires = request.Status.ExpirationTimestamp
	before := client.MergeFrom(created.DeepCopy())
	created.Annotations[expiresAnnotation] = expires.UTC().Format(time.RFC3339)
	if err := s.API.Patch(ctx, created, before); err != nil {
		return nil, expires, err
	}
	kubeconfig, err = s.KubeconfigWithToken(u.Name, request.Status.Token)
	return kubeconfig, expires, err
}

// List returns the users, sorted by name.
func List(ctx context.Context, s *session.Session) ([]User, error) {
	accounts, err := listAccounts(ctx, s)
	return append([]User{}, lists.Map(accounts, func(a corev1.ServiceAccount) User { return describe(&a) })...), err
}

func listAccounts(ctx context.Context, s *session.Session) ([]corev1.ServiceAccount, error) {
	var accounts corev1.ServiceAccountList
	err := s.API.List(ctx, &accounts, client.InNamespace(nodeconfig.UsersNamespace))
	return lists.Filter(accounts.Items, isUser), err
}

// Remove revokes the users' credentials. If a name is unknown, it removes none.
func Remove(ctx context.Context, s *session.Session, names []string) error {
	accounts, err := listAccounts(ctx, s)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !slices.ContainsFunc(accounts, func(a corev1.ServiceAccount) bool { return a.Name == name }) {
			return failure.Refuse(fmt.Sprintf("user %q not found", name), "list the users with yurtadm user list")
		}
	}
	self := &authenticationv1.SelfSubjectReview{}
	if err := s.API.Create(ctx, self); err != nil {
		return err
	}
	if name, isUser := strings.CutPrefix(self.Status.UserInfo.Username, nodeconfig.UserPrefix); isUser && slices.Contains(names, name) {
		return failure.Refuse("you cannot remove your own user, "+name+", because the command would lose its access halfway", "ask another administrator, or use the credential from yurtadm kubeconfig")
	}
	for _, account := range lists.Filter(accounts, func(a corev1.ServiceAccount) bool { return slices.Contains(names, a.Name) }) {
		if err := revoke(ctx, s, &account); err != nil {
			return fmt.Errorf("remove user %s: %w\nrun the same command again", account.Name, err)
		}
		s.Out.Print(fmt.Sprintf("User %s was removed.", account.Name))
	}
	return nil
}

// revoke deletes the ServiceAccount last, so that an interrupted removal can be repeated.
func revoke(ctx context.Context, s *session.Session, account *corev1.ServiceAccount) error {
	if err := s.EditRevoked(ctx, func(revoked nodeconfig.RevokedNodes) { revoked.RevokeUser(string(account.UID)) }); err != nil {
		return err
	}
	if err := deleteBindings(ctx, s, account.Name); err != nil {
		return err
	}
	return client.IgnoreNotFound(s.API.Delete(ctx, account, client.Preconditions{UID: &account.UID}))
}

// DeleteRevoked deletes the removed users that a restore has brought back.
func DeleteRevoked(ctx context.Context, s *session.Session) error {
	revoked, revokedErr := s.ReadRevoked(ctx)
	accounts, err := listAccounts(ctx, s)
	if err := cmp.Or(revokedErr, err); err != nil {
		return err
	}
	for _, account := range lists.Filter(accounts, func(a corev1.ServiceAccount) bool { return revoked.IsUserRevoked(string(a.UID)) }) {
		if err := revoke(ctx, s, &account); err != nil {
			return err
		}
	}
	return nil
}
