//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"corona/client"
	"corona/internal/retry"
	"corona/model"
)

// downloadIdleTimeout is the maximum interval between two reads of a download.
const downloadIdleTimeout = time.Minute

func newDownloadClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DisableCompression = true // InputFile.SHA256 covers the stored bytes
	return &http.Client{Transport: transport}
}

func (a *agent) downloadFile(ctx context.Context, file model.InputFile, destination io.Writer) error {
	if file.URL != "" {
		return a.downloadURL(ctx, file.URL, destination)
	}
	for offset := int64(0); ; {
		data, err := a.newManagerClient().Download(ctx, file.SHA256, offset)
		if errors.Is(err, client.ErrUnreachable) { // a manager outage must not fail the container
			_ = retry.Sleep(ctx, retryDelay)
			continue
		}
		if err != nil || len(data) == 0 {
			return err
		}
		if _, err := destination.Write(data); err != nil {
			return err
		}
		offset += int64(len(data))
	}
}

func (a *agent) downloadURL(ctx context.Context, url string, destination io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idleTimer := time.AfterFunc(downloadIdleTimeout, func() { cancel(fmt.Errorf("the server sent no data for %v", downloadIdleTimeout)) })
	defer idleTimer.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := a.httpClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s returned HTTP status %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
	}
	_, err = io.Copy(io.MultiWriter(destination, idleTimerWriter{idleTimer}), response.Body)
	return err
}

// idleTimerWriter resets its timer on each write.
type idleTimerWriter struct{ *time.Timer }

func (w idleTimerWriter) Write(data []byte) (int, error) {
	w.Reset(downloadIdleTimeout)
	return len(data), nil
}
