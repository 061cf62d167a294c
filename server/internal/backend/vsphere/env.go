package vsphere

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// SiteFromEnv makes a site from govc's variables. It returns nil if GOVC_URL is not set.
func SiteFromEnv(getenv func(string) string) (*lathev1.VSphereSite, error) {
	if getenv("GOVC_URL") == "" {
		return nil, nil
	}
	address, err := parseURL(getenv("GOVC_URL"))
	if err != nil {
		return nil, fmt.Errorf("GOVC_URL %w (a password with special characters belongs in GOVC_PASSWORD)", err)
	}
	user := address.User
	password, _ := user.Password()
	address.User = nil
	site := &lathev1.VSphereSite{
		Url:          address.String(),
		Username:     cmp.Or(getenv("GOVC_USERNAME"), user.Username()),
		Password:     cmp.Or(getenv("GOVC_PASSWORD"), password),
		Datacenter:   getenv("GOVC_DATACENTER"),
		Folder:       getenv("GOVC_FOLDER"),
		ResourcePool: getenv("GOVC_RESOURCE_POOL"),
		Datastore:    getenv("GOVC_DATASTORE"),
	}
	if site.Username == "" || site.Password == "" {
		return nil, errors.New("GOVC_URL has no user and password, so GOVC_USERNAME and GOVC_PASSWORD are required")
	}
	site.Insecure, err = strconv.ParseBool(cmp.Or(getenv("GOVC_INSECURE"), "false"))
	if err != nil {
		return nil, errors.New("GOVC_INSECURE must be true, false, 1 or 0")
	}
	// As in govc, GOVC_INSECURE wins over the certificates.
	if files := filepath.SplitList(getenv("GOVC_TLS_CA_CERTS")); len(files) > 0 && !site.Insecure {
		if len(files) > 1 {
			return nil, errors.New("GOVC_TLS_CA_CERTS must name one file, which may hold several certificates")
		}
		site.CaFile = files[0]
	}
	return site, nil
}
