"""COCO's mAP of boxes, written plainly after pycocotools' evaluateImg and accumulate."""

import numpy as np


def overlap(found, true, is_crowd):
    common = np.prod((np.minimum(found[2:], true[2:]) - np.maximum(found[:2], true[:2])).clip(0))
    area = np.prod(found[2:] - found[:2])
    return common / (area if is_crowd else area + np.prod(true[2:] - true[:2]) - common)


def average_precision(detections, objects, threshold):
    taken, hits = set(), []
    for picture, _, box, _ in sorted(detections, key=lambda row: -row[3]):
        near = [
            (not is_crowd, overlap(box, true, is_crowd), index)
            for index, (own, _, true, is_crowd) in enumerate(objects)
            if own == picture and (is_crowd or index not in taken) and overlap(box, true, is_crowd) >= threshold
        ]
        if not near or max(near)[0]:
            hits.append(bool(near))
            taken |= {max(near)[2]} if near else set()
    recall = np.cumsum(hits) / sum(not row[3] for row in objects)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.mean([precision[recall >= least].max(initial=0) for least in np.linspace(0, 1, 101)])


def mean_average_precision(detections, objects):
    """Rows are (picture, class, corners, score) and (picture, class, corners, is_crowd)."""
    return 100 * np.mean(
        [
            average_precision(*([row for row in rows if row[1] == kind] for rows in (detections, objects)), threshold)
            for kind in {row[1] for row in objects if not row[3]}
            for threshold in np.linspace(0.5, 0.95, 10)
        ]
    )
