package history

import (
	"context"
	"os"
	"os/user"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// whoAmI returns the username that the API server sees, and the server's time.
func whoAmI(ctx context.Context, api client.Client) (username string, now time.Time, err error) {
	var review authenticationv1.SelfSubjectReview
	if err := api.Create(ctx, &review); err != nil {
		return "", time.Time{}, err
	}
	if now = review.CreationTimestamp.Time; now.IsZero() {
		now = time.Now()
	}
	return review.Status.UserInfo.Username, now.UTC().Truncate(time.Second), nil
}

func (c *Change) setUser(username, localUser string) {
	c.Username = Shorten(username, maxNameLength)
	c.User = strings.TrimPrefix(c.Username, nodeconfig.UserPrefix)
	if username == "kubernetes-admin" || username == "kubernetes-super-admin" {
		// These credentials are shared, so the entry also gets USER@HOST of the machine that ran the command.
		c.Client = Shorten(localUser, maxNameLength)
	}
}

// LocalUser returns USER@HOST for this process.
func LocalUser() string {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if caller := os.Getenv("SUDO_USER"); caller != "" && os.Geteuid() == 0 {
		name = caller
	}
	hostname, _ := os.Hostname()
	return name + "@" + hostname
}
