import java.io.DataInput;
import java.io.DataOutputStream;
import java.io.IOException;

/** A linear model whose last weight is the intercept. rowCount and squaredError describe its last training pass. */
record Model(double[] weights, int rowCount, double squaredError) {
  private static final double LEARNING_RATE = 0.01;

  /** Runs one epoch of stochastic gradient descent over data, whose last column is the target. */
  Model trainEpoch(double[][] data) {
    double[] newWeights = weights.clone();
    int targetIndex = newWeights.length - 1;
    double squaredErrorSum = 0;
    for (double[] row : data) {
      double error = newWeights[targetIndex] - row[targetIndex];
      for (int i = 0; i < targetIndex; i++) {
        error += newWeights[i] * row[i];
      }
      for (int i = 0; i < targetIndex; i++) {
        newWeights[i] -= LEARNING_RATE * error * row[i];
      }
      newWeights[targetIndex] -= LEARNING_RATE * error;
      squaredErrorSum += error * error;
    }
    return new Model(newWeights, data.length, squaredErrorSum);
  }

  /** Returns the mean of this model and other, weighted by rowCount. */
  Model averageWith(Model other) {
    double[] meanWeights = new double[weights.length];
    for (int i = 0; i < meanWeights.length; i++) {
      meanWeights[i] = (weights[i] * rowCount + other.weights[i] * other.rowCount) / (rowCount + other.rowCount);
    }
    return new Model(meanWeights, rowCount + other.rowCount, squaredError + other.squaredError);
  }

  void writeTo(DataOutputStream out) throws IOException {
    for (double weight : weights) {
      out.writeDouble(weight);
    }
    out.writeInt(rowCount);
    out.writeDouble(squaredError);
    out.flush();
  }

  static Model readFrom(DataInput in, int columnCount) throws IOException {
    double[] weights = new double[columnCount];
    for (int i = 0; i < columnCount; i++) {
      weights[i] = in.readDouble();
    }
    return new Model(weights, in.readInt(), in.readDouble());
  }
}
