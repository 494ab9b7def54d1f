package inventory

import (
	"fmt"
	"net/url"
	"path"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// SPDX is a bill of materials in the JSON form of SPDX 2.3.
type SPDX struct {
	Version     string `json:"spdxVersion"`
	DataLicense string `json:"dataLicense"`
	ID          string `json:"SPDXID"`
	Name        string `json:"name"`
	Namespace   string `json:"documentNamespace"`
	Creation    struct {
		Created  string   `json:"created"`
		Creators []string `json:"creators"`
	} `json:"creationInfo"`
	Packages      []spdxPackage      `json:"packages"`
	Relationships []spdxRelationship `json:"relationships"`
}

type spdxPackage struct {
	ID            string          `json:"SPDXID"`
	Name          string          `json:"name"`
	Version       string          `json:"versionInfo,omitempty"`
	Purpose       string          `json:"primaryPackagePurpose"`
	Comment       string          `json:"comment,omitempty"`
	Download      string          `json:"downloadLocation"`
	FilesAnalyzed bool            `json:"filesAnalyzed"`
	Checksums     []spdxChecksum  `json:"checksums"`
	References    []spdxReference `json:"externalRefs,omitempty"`
}

type spdxChecksum struct {
	Algorithm string `json:"algorithm"`
	Value     string `json:"checksumValue"`
}

type spdxReference struct {
	Category string `json:"referenceCategory"`
	Type     string `json:"referenceType"`
	Locator  string `json:"referenceLocator"`
}

type spdxRelationship struct {
	From string `json:"spdxElementId"`
	Type string `json:"relationshipType"`
	To   string `json:"relatedSpdxElement"`
}

// SPDX returns a bill of materials with one package for the image and one for each component.
func (inv *Inventory) SPDX(created time.Time) SPDX {
	const document, imageID = "SPDXRef-DOCUMENT", "SPDXRef-Image"
	sbom := SPDX{
		Version: "SPDX-2.3", DataLicense: "CC0-1.0", ID: document, Name: inv.Name,
		Namespace:     "https://yurtadm.io/spdx/" + inv.Digest.Hex,
		Packages:      []spdxPackage{newPackage(imageID, inv.Name, "CONTAINER", inv.Digest)},
		Relationships: []spdxRelationship{{document, "DESCRIBES", imageID}},
	}
	sbom.Creation.Created, sbom.Creation.Creators = created.UTC().Format(time.RFC3339), []string{"Tool: yurtadm-" + version.String()}
	for i, c := range inv.Components {
		p := newPackage(fmt.Sprintf("SPDXRef-%s-%d", c.Kind, i+1), c.Name, "FILE", c.Digest)
		p.Version = c.Version
		if c.Arch != "" {
			p.Comment = "For linux/" + c.Arch
		}
		switch {
		case c.Kind == Container:
			p.Purpose = "CONTAINER"
			p.References = purl(fmt.Sprintf("pkg:oci/%s@%s?%s", path.Base(c.Name), url.QueryEscape(c.Digest.String()), url.Values{"repository_url": {c.Name}, "tag": {c.Version}}.Encode()))
		case c.Module != "":
			p.Purpose, p.References = "APPLICATION", purl("pkg:golang/"+c.Module+"@"+url.QueryEscape(c.Version))
		case c.Kind == Application:
			p.Purpose = "APPLICATION"
		}
		sbom.Packages = append(sbom.Packages, p)
		sbom.Relationships = append(sbom.Relationships, spdxRelationship{imageID, "CONTAINS", p.ID})
	}
	return sbom
}

func newPackage(id, name, purpose string, digest v1.Hash) spdxPackage {
	return spdxPackage{ID: id, Name: name, Purpose: purpose, Download: "NOASSERTION", Checksums: []spdxChecksum{{"SHA256", digest.Hex}}}
}

func purl(locator string) []spdxReference {
	return []spdxReference{{"PACKAGE-MANAGER", "purl", locator}}
}
