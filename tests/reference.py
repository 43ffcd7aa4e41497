"""The papers' equations in NumPy float64, term by term, sharing no code with the package."""

import numpy as np

EPS = 1e-6


def numeric_gradient(function, point, step=1e-6):
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        up, down = point.copy(), point.copy()
        up[index] += step
        down[index] -= step
        gradient[index] = (function(up) - function(down)) / (2 * step)
    return gradient


def low_band(z):
    height, width = z.shape[2:]
    low = np.empty_like(z)
    for y in range(height):
        for x in range(width):
            top, left = 2 * (y * max(height // 2, 1) // height), 2 * (x * max(width // 2, 1) // width)
            low[:, :, y, x] = z[:, :, top : top + 2, left : left + 2].mean(axis=(2, 3))
    return low


def stylize(z, noise, mean_scale, std_scale, band, scale_on, drawn_from=None):
    """`drawn_from` is the map that the Gaussians are fitted to; holding it fixed stops the gradient there."""

    def statistics(features):
        part = {"low": low_band(features), "high": features - low_band(features), "all": features}[band]
        flat = part.transpose(0, 2, 3, 1).reshape(-1, features.shape[1])
        return part, flat.mean(axis=0), np.sqrt(flat.var(axis=0) + EPS)

    def sample(values, scale, normal):
        deviation = np.sqrt(scale * values.var()) if scale_on == "variance" else scale * values.std()
        return values.mean() + deviation * normal

    part, mean, std = statistics(z)
    _, fitted_mean, fitted_std = statistics(z if drawn_from is None else drawn_from)
    new_mean, new_std = sample(fitted_mean, mean_scale, noise[:, 0]), sample(fitted_std, std_scale, noise[:, 1])
    out = z - part
    for image, channel in np.ndindex(z.shape[:2]):
        normalised = (part[image, channel] - mean[channel]) / std[channel]
        out[image, channel] += new_std[image, channel] * normalised + new_mean[image, channel]
    return out


def mixstyle(z, partners, shares, statistics_from=None):
    fixed = z if statistics_from is None else statistics_from
    out = np.empty_like(z)
    for image, channel in np.ndindex(z.shape[:2]):
        own, other, alpha = fixed[image, channel], fixed[partners[image], channel], 1 - shares[image]
        std, other_std = np.sqrt(own.var() + EPS), np.sqrt(other.var() + EPS)
        gamma, beta = alpha * std + (1 - alpha) * other_std, alpha * own.mean() + (1 - alpha) * other.mean()
        out[image, channel] = gamma * (z[image, channel] - own.mean()) / std + beta
    return out


def contrastive(embeddings, labels, domains, temperature, positives="outside", domain_aware=True):
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    losses = []
    for i in range(len(unit)):
        score = {j: np.exp(unit[i] @ unit[j] / temperature) for j in range(len(unit)) if j != i}
        same = [j for j in score if labels[j] == labels[i]]
        below = sum(score[j] for j in score if j in same or domains[j] == domains[i] or not domain_aware)
        if same and positives == "outside":
            losses.append(-np.mean([np.log(score[j] / below) for j in same]))
        elif same:
            losses.append(-np.log(sum(score[j] for j in same) / below))
    return np.mean(losses)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.mean([np.log(row[label]) for row, label in zip(softmax(logits), labels, strict=True)])


def consistency(plain, stylized, temperature, form):
    target = softmax(plain) ** (1 / temperature if form == "sharpened" else temperature)
    target /= target.sum(axis=1, keepdims=True)
    ratio = 1 / softmax(stylized) if form == "sharpened" else target / softmax(stylized)
    return (target * np.log(ratio)).sum() / len(plain)


def edge(logits, edges):
    losses = []
    for logit, true in zip(logits, edges.astype(float), strict=True):
        p = 1 / (1 + np.exp(-logit))
        entropy = -np.mean(true * np.log(p) + (1 - true) * np.log(1 - p))
        losses.append(entropy + 1 - (2 * (p * true).sum() + 1) / (p.sum() + true.sum() + 1))
    return np.mean(losses)
