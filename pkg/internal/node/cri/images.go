package cri

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// ImageServicePath starts the URL path of each method of the image service.
const ImageServicePath = "/runtime.v1.ImageService/"

// Field numbers, from k8s.io/cri-api.
const (
	imageField          = 1  // of PullImageRequest, ImageStatusRequest, ImageStatusResponse and ImageSpec
	sandboxConfigField  = 3  // of PullImageRequest
	metadataField       = 1  // of PodSandboxConfig
	uidField            = 2  // of PodSandboxMetadata
	pulledField         = 1  // of PullImageResponse
	repoDigestsField    = 3  // of Image
	specifiedImageField = 18 // of ImageSpec
)

// gRPC status codes.
const (
	grpcOK          = "0"
	grpcUnavailable = "14"
)

// PodImage is an image as one pod names it.
type PodImage struct{ PodUID, Name string }

// ListContainerImages returns the image ID of the newest container for each image of each pod, running or not.
func (r Runtime) ListContainerImages(ctx context.Context) (map[PodImage]string, error) {
	containers, err := r.ListContainers(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(containers, func(a, b Container) int { return cmp.Compare(a.Attempt, b.Attempt) })
	found := map[PodImage]string{}
	for _, container := range containers {
		if container.ImageName != "" {
			found[PodImage{container.PodUID, container.ImageName}] = container.ImageID
		}
	}
	return found, nil
}

// RepoDigest returns a name of the form REPOSITORY@DIGEST for an image ID, or "" if the runtime has none.
func (r Runtime) RepoDigest(ctx context.Context, id string) (string, error) {
	result, err := r.CallImageService(ctx, "ImageStatus", grpcwire.Frame(grpcwire.EncodeField(imageField, grpcwire.EncodeField(imageField, []byte(id)))))
	if err != nil {
		return "", err
	}
	if result.Code != grpcOK {
		return "", errors.New("ImageStatus: " + result.ErrorText())
	}
	digests := grpcwire.Fields([]byte(grpcwire.String(grpcwire.Unframe(result.Body), imageField)), repoDigestsField)
	if len(digests) == 0 {
		return "", nil
	}
	return string(digests[0]), nil
}

// Result is the outcome of a gRPC call, as it is on the wire.
type Result struct {
	Body []byte
	// Code is the gRPC status code, "0" for success. Message is percent-encoded.
	Code, Message string
}

// ErrorText returns the decoded Message.
func (r Result) ErrorText() string {
	text, _ := url.PathUnescape(r.Message)
	return cmp.Or(text, r.Message)
}

// CallImageService makes a call with a request body as a gRPC client sent it. It has no timeout but that of ctx.
func (r Runtime) CallImageService(ctx context.Context, method string, body []byte) (Result, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+ImageServicePath+method, bytes.NewReader(body))
	if err != nil {
		return Result{}, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := r.client.Transport.RoundTrip(request)
	if err != nil {
		return Result{}, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return Result{}, err
	}
	metadata := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	result := Result{Body: body, Code: metadata("Grpc-Status"), Message: metadata("Grpc-Message")}
	if result.Code == "" {
		return Result{}, errors.New(method + ": invalid gRPC response")
	}
	return result, nil
}

// Send sends the result to a gRPC client.
func (r Result) Send(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Trailer", "Grpc-Status, Grpc-Message")
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(r.Body)
	w.Header().Set("Grpc-Status", r.Code)
	w.Header().Set("Grpc-Message", r.Message)
}

// Unavailable returns the result for a call that did not reach the runtime.
func Unavailable(err error) Result {
	return Result{Code: grpcUnavailable, Message: url.PathEscape(err.Error())}
}

// ParsePullRequest decodes the request body of PullImage.
func ParsePullRequest(body []byte) PodImage {
	request := grpcwire.Unframe(body)
	metadata := grpcwire.String([]byte(grpcwire.String(request, sandboxConfigField)), metadataField)
	return PodImage{PodUID: grpcwire.String([]byte(metadata), uidField), Name: grpcwire.String([]byte(grpcwire.String(request, imageField)), imageField)}
}

// PullResult returns the result of a successful PullImage.
func PullResult(imageRef string) Result {
	return Result{Body: grpcwire.Frame(grpcwire.EncodeField(pulledField, []byte(imageRef))), Code: grpcOK}
}

// PulledImage returns the image ID in the result of PullImage, or "" if the pull failed.
func (r Result) PulledImage() string {
	if r.Code != grpcOK {
		return ""
	}
	return grpcwire.String(grpcwire.Unframe(r.Body), pulledField)
}
